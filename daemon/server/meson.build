daemon_sources += files(
  'access.c',
  'feed.c',
  'listener.c',
  'preload.c',
  'questions.c',
  'relay.c',
  'server.c',
  'session.c',
  'start.c',
  'status.c',
  'systemd.c',
  'users.c',
)
