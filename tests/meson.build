if get_option('tests')
  check = dependency('check')
  unit_tests = [
    'base',
    'convert',
    'kernel',
    'number',
    'order',
    'proto',
    'record',
    'restart',
  ]
  foreach name : unit_tests
    test(name, executable('test_' + name, 'unit/test_@0@.c'.format(name), dependencies: [daemon, check]), timeout: 120)
  endforeach
  executable('sum', '../client/examples/sum.c', dependencies: client)
  executable('c_client', 'e2e/c_client.c', dependencies: client)
endif

if get_option('fuzz')
  foreach name : ['example', 'expression', 'framing', 'index', 'protocol']
    executable('fuzz_' + name, 'fuzz/fuzz_@0@.c'.format(name), dependencies: daemon, link_args: '-fsanitize=fuzzer')
  endforeach
endif
