daemon_sources += files(
  'cpu.c',
  'crc.c',
  'image.c',
  'number.c',
  'table.c',
  'varint.c',
)
if host_machine.cpu_family() == 'x86_64'
  daemon_sources += files(
    'x86/crc.c',
    'x86/image.c',
    'x86/number.c',
    'x86/varint.c',
  )
endif
