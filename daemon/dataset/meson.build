daemon_sources += files(
  'catalogue.c',
  'dataset.c',
  'open.c',
  'pins.c',
  'shard.c',
  'tfds_info.c',
  'tfds_json.c',
)
