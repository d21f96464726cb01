daemon_sources += files(
  'batch.c',
  'engine.c',
  'reader.c',
  'stream.c',
  'window.c',
)
