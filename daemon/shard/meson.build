daemon_sources += files(
  'block.c',
  'index.c',
  'input.c',
  'layout.c',
  'obtain.c',
  'publish.c',
  'restart.c',
  'scan.c',
  'sniff.c',
  'store.c',
  'walk.c',
)
