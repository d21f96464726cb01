example_pb = custom_target('example.pb-c',
  input: example_proto,
  output: ['example.pb-c.c', 'example.pb-c.h'],
  command: [find_program('protoc-c'), '--c_out=@OUTDIR@', '--proto_path', meson.project_source_root() / 'proto',
            meson.project_source_root() / 'proto/example.proto'])

daemon_dependencies = [
  client,
  cc.find_library('csv'),
  cc.find_library('m'),
  dependency('jansson'),
  dependency('libisal'),
  dependency('libjpeg'),
  dependency('libpng'),
  dependency('libprotobuf-c'),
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

daemon_library = static_library('daemon', daemon_sources, example_pb, dependencies: daemon_dependencies)
daemon = declare_dependency(
  link_with: daemon_library,
  include_directories: include_directories('.'),
  sources: example_pb[1],
  dependencies: daemon_dependencies)

executable('tfrd', 'main.c', dependencies: daemon, install: true,
           install_dir: get_option('wheel') ? package_folder : get_option('bindir'))
