daemon_sources += files(
  'account.c',
  'arena.c',
  'block_cache.c',
  'block_set.c',
  'image_set.c',
  'slab.c',
)
