# The table of steps: a row for each file NAME.c, which ends with its rules as NAME_steps.
step_files = [
  'list',
  'pad',
  'pack',
  'slice',
  'bytes',
  'inflate',
  'reshape',
  'transpose',
  'number',
  'bitcast',
  'one_hot',
  'hash',
  'lookup',
]

daemon_sources += files('chain.c', 'table.c')
step_rows = ''
foreach name : step_files
  daemon_sources += files(name + '.c')
  step_rows += 'X(@0@) '.format(name)
endforeach
step_table = {'STEP_FILES(X)': step_rows + 'X(image)'}
configure_file(output: 'step_files.h', configuration: step_table)
