daemon_sources += files(
  'config.c',
  'settings.c',
)
