#include "base/thread.h"

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

typedef struct {
    void *(*run)(void *);
    void *argument;
} task;

static atomic_uint running;

static void *run_counted(void *allocated)
{
    task work = *(task *)allocated;
    free(allocated);
    running++;
    work.run(work.argument);
    running--;
    return NULL;
}

bool cua_thread_start(const char *name, void *(*run)(void *), void *argument)
{
    task *work = malloc(sizeof *work);
    if (!work)
        return false;
    *work = (task){run, argument};

    sigset_t all, before;
    pthread_t thread;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    bool started = pthread_create(&thread, NULL, run_counted, work) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (started) {
        pthread_setname_np(thread, name);
        pthread_detach(thread);
    } else {
        free(work);
    }
    return started;
}

/* This opens no descriptor. The task folder has two links and one for each thread, among them the
 * main thread even when it has ended; but then the process has no executable to name. */
bool cua_thread_left_alone(void)
{
    const unsigned folder_links = 2, main_thread = 1;
    unsigned ours = running;
    struct stat tasks;
    char path[1];
    return readlink("/proc/self/exe", path, sizeof path) < 0 &&
           stat("/proc/self/task", &tasks) == 0 &&
           tasks.st_nlink == folder_links + main_thread + ours && running == ours;
}
