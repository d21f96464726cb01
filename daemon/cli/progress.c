#include "cli/progress.h"

#include <stdio.h>
#include <unistd.h>
#include <uv.h>

#include "base/macro.h"
#include "proto/quantity.h"

#define QUIET_MS 300
#define REDRAW_MS 100

static uint64_t now_ms(void)
{
    return uv_hrtime() / 1000000;
}

void progress_init(struct progress *progress, const char *label)
{
    *progress = (struct progress){.label = label, .started_ms = now_ms(), .is_terminal = isatty(STDERR_FILENO)};
}

void progress_update(struct progress *progress, uint64_t done, uint64_t total)
{
    static const char full[] = "########################";
    const int width = sizeof full - 1;
    if (!progress->is_terminal)
        return;
    uint64_t now = now_ms(), elapsed = now - progress->started_ms;
    if (elapsed < QUIET_MS || now - progress->drawn_ms < REDRAW_MS)
        return;

    fprintf(stderr, "\r%s ", progress->label);
    if (total > 0) {
        double share = (double)MIN(done, total) / (double)total;
        fprintf(stderr, "[%-*.*s] %3d%% ", width, (int)(share * width), full, (int)(share * 100));
    }
    fprintf(stderr, "%s, %s/s\033[K", quantity_size(done).text, quantity_size(done / elapsed * 1000).text);
    progress->drawn_ms = now;
    progress->is_drawn = true;
}

void progress_clear(struct progress *progress)
{
    if (progress->is_drawn)
        fputs("\r\033[K", stderr);
    progress->is_drawn = false;
}
