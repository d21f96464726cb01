daemon_sources += files(
  'jpeg.c',
  'picture.c',
  'pipeline.c',
  'png.c',
  'resize.c',
  'stage.c',
  'step.c',
)
