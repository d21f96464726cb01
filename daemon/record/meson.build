daemon_sources += files(
  'content.c',
  'crc.c',
  'example.c',
  'schema.c',
  'tensor.c',
  'wire.c',
)
