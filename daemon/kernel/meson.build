daemon_sources += files(
  'cpu.c',
  'crc.c',
  'huffman.c',
  'image.c',
  'number.c',
  'table.c',
  'unfilter.c',
  'varint.c',
)
if host_machine.cpu_family() == 'x86_64'
  daemon_sources += files(
    'x86/crc.c',
    'x86/image.c',
    'x86/image_avx512.c',
    'x86/number.c',
    'x86/unfilter.c',
    'x86/varint.c',
  )
elif host_machine.cpu_family() == 'aarch64'
  daemon_sources += files(
    'arm/crc.c',
    'arm/image.c',
    'arm/number.c',
    'arm/unfilter.c',
    'arm/varint.c',
  )
endif
