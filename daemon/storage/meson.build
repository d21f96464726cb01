daemon_sources += files(
  'file.c',
  'name.c',
  'path.c',
  'source.c',
)
