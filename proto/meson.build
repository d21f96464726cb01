proto_library = static_library('proto',
  run_command('sh', '-c', 'ls *.c', check: true).stdout().split(),
  include_directories: includes,
  dependencies: msgpack,
  gnu_symbol_visibility: 'hidden',
  pic: true)
proto = declare_dependency(link_with: proto_library, include_directories: includes, dependencies: msgpack)

example_proto = files('example.proto')
