daemon_sources += files(
  'batch.c',
  'dealer.c',
  'dispatcher.c',
  'engine.c',
  'reader.c',
  'resume.c',
  'selection.c',
  'sequence.c',
  'sizing.c',
  'stall.c',
  'stream.c',
  'window.c',
)
