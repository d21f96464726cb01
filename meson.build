project('tfrd', 'c',
  version: '0.2.0',
  license: 'MIT',
  meson_version: '>= 0.61',
  default_options: ['c_std=gnu11', 'warning_level=2', 'buildtype=release', 'b_ndebug=false'])

cc = meson.get_compiler('c')
if not cc.has_function('statx', prefix: '#define _GNU_SOURCE\n#include <sys/stat.h>')
  error('tfrd needs Linux with glibc 2.28 or later; conda-forge has that as sysroot_linux-64')
endif
add_project_arguments(
  '-D_GNU_SOURCE',
  '-D_FILE_OFFSET_BITS=64',
  '-DTFRD_BUILD_VERSION="@0@"'.format(meson.project_version()),
  # A fused multiply-add rounds differently, and every CPU must give the same batch.
  '-ffp-contract=off',
  cc.get_supported_arguments('-Wshadow', '-Wstrict-prototypes', '-Wmissing-prototypes', '-Wformat=2', '-Wvla',
                             '-Wno-format-nonliteral', '-Wno-missing-field-initializers'),
  language: 'c')
if get_option('fuzz')
  add_project_arguments('-fsanitize=fuzzer-no-link', '-DFUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION', language: 'c')
endif

includes = include_directories('.', 'client')
msgpack = dependency('msgpack-c', 'msgpack')

subdir('proto')
subdir('client')
if get_option('daemon')
  subdir('daemon')
  subdir('tests')
endif
if get_option('daemon')
  if get_option('wheel')
    # A wheel's `datadir` is the root of its environment, where man and bash look beside bin/.
    share_folder = get_option('datadir') / 'share'
    install_data('docs/tfrd.1', install_dir: share_folder / 'man/man1')
  else
    share_folder = get_option('datadir')
    install_man('docs/tfrd.1')
    subdir('systemd')
  endif
  install_data('conf/tfrd.bash', rename: 'tfrd', install_dir: share_folder / 'bash-completion/completions')
endif
