daemon_sources += files(
  'content.c',
  'example.c',
  'schema.c',
  'tensor.c',
  'wire.c',
)
