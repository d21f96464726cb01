proto_sources = files(
  'ability.c',
  'address.c',
  'dtype.c',
  'environment.c',
  'error.c',
  'indices.c',
  'message.c',
  'options.c',
  'quantity.c',
  'share.c',
)
