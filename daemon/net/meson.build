daemon_sources += files(
  'connection.c',
  'tls.c',
  'transport.c',
)
