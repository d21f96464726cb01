daemon_sources += files(
  'content.c',
  'example.c',
  'image_header.c',
  'schema.c',
  'tensor.c',
  'wire.c',
)
