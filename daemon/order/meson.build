daemon_sources += files(
  'bucket.c',
  'buffer_share.c',
  'mix.c',
  'mix_state.c',
  'order.c',
  'permutation.c',
  'schedule.c',
)
