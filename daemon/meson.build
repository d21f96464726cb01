daemon_dependencies = [
  client,
  cc.find_library('m'),
  dependency('iconv'),
  dependency('jansson'),
  dependency('libisal'),
  dependency('libjpeg'),
  dependency('libpng'),
  dependency('libuv'),
  dependency('libxxhash'),
  dependency('openssl', version: '>= 1.1.1'),
  dependency('threads'),
  dependency('zlib'),
]

daemon_sources = []
subdir('base')
subdir('kernel')
subdir('record')
subdir('storage')
subdir('shard')
subdir('feature')
subdir('dataset')
subdir('order')
subdir('memory')
subdir('stream')
subdir('net')
subdir('pack')
subdir('config')
subdir('server')
subdir('cli')

daemon_library = static_library('daemon', daemon_sources, dependencies: daemon_dependencies)
daemon = declare_dependency(
  link_with: daemon_library,
  include_directories: include_directories('.'),
  dependencies: daemon_dependencies)

executable('tfrd', 'main.c', dependencies: daemon, install: true,
           install_dir: get_option('wheel') ? package_folder : get_option('bindir'))
