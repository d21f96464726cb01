daemon_sources += files(
  'block.c',
  'index.c',
  'input.c',
  'restart.c',
  'scan.c',
  'sniff.c',
  'store.c',
  'walk.c',
)
