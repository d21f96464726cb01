client_sources = files(
  'batch.c',
  'checkpoint.c',
  'dialogue.c',
  'get.c',
  'launch.c',
  'link.c',
  'loader.c',
  'opened.c',
  'poller.c',
  'question.c',
  'rank.c',
  'receiver.c',
  'request.c',
  'route.c',
  'run.c',
  'state.c',
  'unsized.c',
)
client_dependencies = [msgpack, dependency('threads'), cc.find_library('dl', required: false)]
client_settings = {
  'c_args': '-DTFRD_INSTALLED_PROGRAM="@0@"'.format(get_option('prefix') / get_option('bindir') / 'tfrd'),
  'include_directories': includes,
  'dependencies': client_dependencies,
  'gnu_symbol_visibility': 'hidden',
}

# The program links these objects as they are, and shares proto's with the library.
client_objects = static_library('client', client_sources, proto_sources, pic: true, kwargs: client_settings)
client = declare_dependency(link_with: client_objects, include_directories: includes, dependencies: client_dependencies)

python_files = files(
  'python/tfrd/__init__.py',
  'python/tfrd/__main__.py',
  'python/tfrd/_arguments.py',
  'python/tfrd/_batch.py',
  'python/tfrd/_brief.py',
  'python/tfrd/_collate.py',
  'python/tfrd/_columns.py',
  'python/tfrd/_dataset.py',
  'python/tfrd/_errors.py',
  'python/tfrd/_indices.py',
  'python/tfrd/_jax.py',
  'python/tfrd/_job.py',
  'python/tfrd/_lazy_record.py',
  'python/tfrd/_lightning.py',
  'python/tfrd/_loader.py',
  'python/tfrd/_native.py',
  'python/tfrd/_pipeline.py',
  'python/tfrd/_part.py',
  'python/tfrd/_progress.py',
  'python/tfrd/_ragged.py',
  'python/tfrd/_records.py',
  'python/tfrd/_rows.py',
  'python/tfrd/_shared.py',
  'python/tfrd/_tensors.py',
  'python/tfrd/_transform.py',
  'python/tfrd/_writer.py',
  'python/tfrd/accelerate.py',
  'python/tfrd/keras.py',
  'python/tfrd/py.typed',
  'python/tfrd/tensorflow.py',
  'python/tfrd/torch.py',
  'python/tfrd/transformers.py',
)

if get_option('wheel')
  # A wheel cannot hold the links of a versioned library.
  python = import('python').find_installation()
  package_folder = python.get_install_dir(pure: false) / 'tfrd'
  python.install_sources(python_files, subdir: 'tfrd', pure: false)
  shared_library('tfrd', link_whole: client_objects, dependencies: client_dependencies, install: true,
                 install_dir: package_folder)
else
  shared_client = shared_library('tfrd', link_whole: client_objects, dependencies: client_dependencies,
                                 version: meson.project_version(), soversion: 0, install: true)

  # One object whose internal names are local, so that they cannot clash with a program's own.
  joined = custom_target('joined.o', input: client_objects, output: 'joined.o',
                         command: [cc.cmd_array(), '-r', '-nostdlib', '-o', '@OUTPUT@', '-Wl,--whole-archive', '@INPUT@'])
  sealed = custom_target('tfrd.o', input: joined, output: 'tfrd.o',
                         command: [find_program('objcopy'), '--localize-hidden', '@INPUT@', '@OUTPUT@'])
  static_library('tfrd', sealed, install: true)

  install_headers('tfrd.h')
  import('pkgconfig').generate(shared_client, name: 'tfrd', description: 'Shuffled, ready batches from TFRecord files',
                               libraries_private: client_dependencies)
  if get_option('python_folder') != ''
    install_data(python_files, install_dir: get_option('python_folder') / 'tfrd')
  endif
endif
