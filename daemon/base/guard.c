#include "base/guard.h"

#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stddef.h>

static _Thread_local sigjmp_buf *volatile landing;
static _Thread_local const void *volatile fault;

static void on_sigbus(int number, siginfo_t *info, void *context)
{
    const ucontext_t *interrupted = context;
    if (landing && info->si_code > 0) {
        fault = info->si_addr;
        /* A jump keeps the handler's signal mask, under which the next fault would end the process. SA_NODEFER would
         * not do, as ThreadSanitizer blocks every signal around a handler. */
        pthread_sigmask(SIG_SETMASK, &interrupted->uc_sigmask, NULL);
        siglongjmp(*landing, 1);
    }
    signal(number, SIG_DFL);
    raise(number);
}

static void install(void)
{
    struct sigaction action = {.sa_sigaction = on_sigbus, .sa_flags = SA_SIGINFO};
    sigaction(SIGBUS, &action, NULL);
}

const void *guard_call(void (*body)(void *context), void *context)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, install);

    sigjmp_buf here;
    sigjmp_buf *outer = landing;
    if (sigsetjmp(here, 0)) { /* the handler restores the mask, so no call pays a system call to save it */
        landing = outer;
        return fault;
    }
    landing = &here;
    body(context);
    landing = outer;
    return NULL;
}
