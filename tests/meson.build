if get_option('tests')
  check = dependency('check')
  foreach name : run_command('sh', '-c', 'ls unit | sed -n "s/^test_\(.*\)\.c$/\\1/p"', check: true).stdout().split()
    test(name, executable('test_' + name, 'unit/test_@0@.c'.format(name), dependencies: [daemon, check]), timeout: 120)
  endforeach
endif

if get_option('fuzz')
  foreach name : run_command('sh', '-c', 'ls fuzz | sed -n "s/^fuzz_\(.*\)\.c$/\\1/p"', check: true).stdout().split()
    executable('fuzz_' + name, 'fuzz/fuzz_@0@.c'.format(name), dependencies: daemon, link_args: '-fsanitize=fuzzer')
  endforeach
endif
