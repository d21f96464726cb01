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

daemon_library = static_library('daemon',
  run_command('sh', '-c', 'find . -mindepth 2 -name "*.c" | sort', check: true).stdout().split(),
  example_pb,
  dependencies: daemon_dependencies)
daemon = declare_dependency(
  link_with: daemon_library,
  include_directories: include_directories('.'),
  sources: example_pb[1],
  dependencies: daemon_dependencies)

program = executable('tfrd', 'main.c', link_whole: daemon_library, dependencies: daemon_dependencies, install: true)
