protobuf_c = dependency('libprotobuf-c')
# From 1.5 on, protobuf-c has only a plugin for protoc.
protoc = find_program(protobuf_c.version().version_compare('>= 1.5') ? 'protoc' : 'protoc-c', native: true)
example_proto = meson.project_source_root() / 'proto/example.proto'
example_pb = custom_target('example.pb-c',
  input: example_proto,
  output: ['example.pb-c.c', 'example.pb-c.h'],
  command: [protoc, '--c_out=@OUTDIR@', '--proto_path', meson.project_source_root() / 'proto', example_proto])

daemon_dependencies = [
  client,
  protobuf_c,
  cc.find_library('m'),
  dependency('iconv'),
  dependency('jansson'),
  dependency('libisal'),
  dependency('libjpeg'),
  dependency('libpng'),
  dependency('libuv'),
  dependency('libxxhash'),
  dependency('openssl', version: '>= 3.0'),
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
  dependencies: daemon_dependencies)

executable('tfrd', 'main.c', dependencies: daemon, install: true,
           install_dir: get_option('wheel') ? package_folder : get_option('bindir'))
