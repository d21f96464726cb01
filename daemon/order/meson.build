daemon_sources += files(
  'order.c',
  'permutation.c',
)
