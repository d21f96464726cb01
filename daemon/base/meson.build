daemon_sources += files(
  'budget.c',
  'buffer.c',
  'cgroup.c',
  'cpu.c',
  'guard.c',
  'io.c',
  'json.c',
  'likeness.c',
  'log.c',
  'map.c',
  'pool.c',
  'text.c',
)
