if get_option('tests')
  check = dependency('check')
  unit_tests = [
    'admission',
    'base',
    'convert',
    'fill',
    'locate',
    'lookahead',
    'mix',
    'image_cache',
    'number',
    'order',
    'proto',
    'record',
    'restart',
    'route',
    'rows',
    'schema',
    'workers',
  ]
  unit_tests += has_buckets ? ['remote'] : []
  threaded_tests = ['base', 'image_cache', 'workers'] # which also run under TSan
  foreach name : unit_tests
    program = executable('test_' + name, 'unit/test_@0@.c'.format(name), dependencies: [daemon, check])
    suite = name in threaded_tests ? 'threaded' : []
    test(name, program, suite: suite, timeout: 300, workdir: meson.project_source_root())
  endforeach
  test_kernel = executable('test_kernel', 'unit/test_kernel.c', dependencies: [daemon, check])
  foreach level : ['avx2', 'avx512', 'neon']
    test('kernel-' + level, test_kernel, args: level, timeout: 120)
  endforeach
  executable('bare_copy', 'bench/bare_copy.c', dependencies: daemon)
  executable('sum', '../client/examples/sum.c', dependencies: client)
  executable('c_client', 'e2e/c_client.c', dependencies: client)
endif

if get_option('fuzz')
  foreach name : ['example', 'expression', 'framing', 'image', 'index', 'protocol', 'remote']
    executable('fuzz_' + name, 'fuzz/fuzz_@0@.c'.format(name), dependencies: daemon, link_args: '-fsanitize=fuzzer')
  endforeach
endif
