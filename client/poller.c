#include "client/poller.h"

#include <assert.h>
#include <errno.h>
#include <sys/epoll.h>
#include <sys/timerfd.h>
#include <unistd.h>

void poller_init(struct poller *poller)
{
    *poller = (struct poller){.fd = -1, .timer_fd = -1};
}

void poller_deinit(struct poller *poller)
{
    if (poller->fd >= 0)
        close(poller->fd);
    if (poller->timer_fd >= 0)
        close(poller->timer_fd);
    poller_init(poller);
}

bool poller_start(struct poller *poller)
{
    assert(poller->fd < 0);
    poller->fd = epoll_create1(EPOLL_CLOEXEC);
    poller->timer_fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC);
    struct epoll_event event = {EPOLLIN};
    if (poller->fd >= 0 && poller->timer_fd >= 0 && epoll_ctl(poller->fd, EPOLL_CTL_ADD, poller->timer_fd, &event) == 0)
        return true;
    int number = errno;
    poller_deinit(poller);
    errno = number;
    return false;
}

void poller_watch(struct poller *poller, const struct link *link, uint64_t due_us)
{
    assert(poller->fd >= 0);
    struct epoll_event event = {EPOLLIN | (link_is_sending(link) ? EPOLLOUT : 0)};
    if (link->fd >= 0 && epoll_ctl(poller->fd, EPOLL_CTL_MOD, link->fd, &event) != 0)
        epoll_ctl(poller->fd, EPOLL_CTL_ADD, link->fd, &event);
    due_us++; /* a time of 0 would stop the timer */
    struct itimerspec when = {.it_value = {(time_t)(due_us / 1000000), (long)(due_us % 1000000 * 1000)}};
    timerfd_settime(poller->timer_fd, TFD_TIMER_ABSTIME, &when, NULL);
}
