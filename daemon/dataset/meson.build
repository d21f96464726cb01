daemon_sources += files(
  'bins.c',
  'catalogue.c',
  'dataset.c',
  'open.c',
  'pins.c',
  'row_planner.c',
  'rows.c',
  'shard.c',
  'split.c',
  'spool.c',
  'tfds_info.c',
  'tfds_json.c',
)
