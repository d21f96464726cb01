daemon_sources += files(
  'cache.c',
  'codec/bmp.c',
  'codec/codec.c',
  'codec/jpeg.c',
  'codec/jpeg_scan.c',
  'codec/png.c',
  'decode.c',
  'moves.c',
  'picture.c',
  'pipeline.c',
  'planes.c',
  'resize.c',
  'stage.c',
  'step.c',
  'step_decode.c',
  'taps.c',
)

gif = cc.find_library('gif', has_headers: 'gif_lib.h', required: get_option('gif'))
if gif.found()
  daemon_sources += files('codec/gif.c')
  daemon_dependencies += declare_dependency(dependencies: gif, compile_args: '-DTFRD_WITH_GIF')
endif

webp = dependency('libwebpdemux', required: get_option('webp'))
if webp.found()
  daemon_sources += files('codec/webp.c')
  daemon_dependencies += declare_dependency(dependencies: [webp, dependency('libwebp')], compile_args: '-DTFRD_WITH_WEBP')
endif
