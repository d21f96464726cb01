daemon_sources += files(
  'bundle.c',
  'bundle_search.c',
  'bundle_writer.c',
  'cache_file.c',
  'file.c',
  'finder.c',
  'local.c',
  'name.c',
  'path.c',
  'pattern.c',
  'settings.c',
  'shard_sets.c',
  'sidecar.c',
  'snapshot.c',
  'source.c',
  'traffic.c',
)

curl = dependency('libcurl', version: '>= 7.62', required: get_option('buckets'))
expat = dependency('expat', required: get_option('buckets'))
has_buckets = curl.found() and expat.found()
if has_buckets
  daemon_dependencies += [curl, expat]
  daemon_sources += files(
    'remote/aws_credentials.c',
    'remote/aws_profile.c',
    'remote/credentials.c',
    'remote/disk_cache.c',
    'remote/download.c',
    'remote/exchange.c',
    'remote/google_credentials.c',
    'remote/http.c',
    'remote/remote.c',
    'remote/reply.c',
    'remote/signature.c',
    'remote/site.c',
    'remote/trust.c',
    'remote/url.c',
    'remote/xml.c',
  )
else
  daemon_sources += files('remote/absent.c')
endif
