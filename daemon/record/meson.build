daemon_sources += files(
  'content.c',
  'example.c',
  'image_header.c',
  'schema.c',
  'schema_tally.c',
  'tensor.c',
  'varint_range.c',
  'wire.c',
)
