daemon_sources += files(
  'config.c',
  'credentials_file.c',
  'settings.c',
  'storage.c',
)
