daemon_sources += files(
  'connection.c',
  'inbox.c',
  'outbox.c',
  'tls.c',
  'transport.c',
)
