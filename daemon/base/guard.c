#include "base/guard.h"

#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stddef.h>

static _Thread_local sigjmp_buf *volatile landing;
static _Thread_local const void *volatile fault;

static void on_sigbus(int number, siginfo_t *info, void *context)
{
    (void)context;
    if (landing && info->si_code > 0) {
        fault = info->si_addr;
        siglongjmp(*landing, 1);
    }
    signal(number, SIG_DFL);
    raise(number);
}

static void install(void)
{
    /* SA_NODEFER leaves the signal unblocked, so that sigsetjmp need not save the mask with a system call. */
    struct sigaction action = {.sa_sigaction = on_sigbus, .sa_flags = SA_SIGINFO | SA_NODEFER};
    sigaction(SIGBUS, &action, NULL);
}

const void *guard_call(void (*body)(void *context), void *context)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, install);

    sigjmp_buf here;
    sigjmp_buf *outer = landing;
    if (sigsetjmp(here, 0)) {
        landing = outer;
        return fault;
    }
    landing = &here;
    body(context);
    landing = outer;
    return NULL;
}
