daemon_sources += files(
  'tfds_info.c',
  'tfds_json.c',
)
