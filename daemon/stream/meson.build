daemon_sources += files(
  'batch.c',
  'dealer.c',
  'engine.c',
  'reader.c',
  'selection.c',
  'stream.c',
  'window.c',
)
