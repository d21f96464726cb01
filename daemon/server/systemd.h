/* systemd's socket activation, notification and watchdog. Without systemd each does nothing. */
#pragma once

#include <stdint.h>

#define SYSTEMD_FIRST_SOCKET 3

/* How many listening sockets were passed. */
int systemd_take_sockets(void);

void systemd_notify(const char *state);

/* How often to send "WATCHDOG=1", or 0. */
uint64_t systemd_watchdog_ms(void);
