daemon_sources += files(
  'batch.c',
  'dealer.c',
  'dispatcher.c',
  'engine.c',
  'reader.c',
  'selection.c',
  'sizing.c',
  'stall.c',
  'stream.c',
  'window.c',
)
