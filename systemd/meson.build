config = get_option('prefix') / get_option('sysconfdir') / 'tfrd/tfrd.conf'
configure_file(input: 'tfrd.service.in', output: 'tfrd.service', install_dir: 'lib/systemd/system',
               configuration: {'bindir': get_option('prefix') / get_option('bindir'), 'config': config})
install_data('tfrd.socket', install_dir: 'lib/systemd/system')
install_data('tfrd.sysusers', rename: 'tfrd.conf', install_dir: 'lib/sysusers.d')

# An administrator's own file is never overwritten.
meson.add_install_script('sh', '-c', 'test -e "$DESTDIR$1" || install -D -m 644 "$0" "$DESTDIR$1"',
                         meson.project_source_root() / 'conf/tfrd.conf', config)
