daemon_sources += files(
  'config.c',
  'config_server.c',
)
