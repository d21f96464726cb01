daemon_sources += files(
  'cache_file.c',
  'file.c',
  'local.c',
  'name.c',
  'path.c',
  'shard_sets.c',
  'source.c',
)
