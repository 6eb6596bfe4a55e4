/* The process of one case, and the helpers that it starts. */
#include <libgen.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "runner.h"

#define SELF "/proc/self/exe"

enum {
    TRANSCRIPT_BYTES = 1 << 16
};

static const way *this_way;
void (*stand_in_on_load)(void);

bool way_has(unsigned traits)
{
    return (this_way->traits & traits) == traits;
}

unsigned times_said(const char *text)
{
    static char transcript[TRANSCRIPT_BYTES];
    ssize_t bytes = pread(STDERR_FILENO, transcript, sizeof transcript - 1, 0);
    CHECK(bytes >= 0);
    transcript[bytes] = '\0';
    unsigned times = 0;
    for (const char *at = strstr(transcript, text); at; at = strstr(at + 1, text))
        times++;
    return times;
}

void *load_stand_in(const char *soname)
{
    char self[PATH_MAX], path[PATH_MAX];
    CHECK(realpath(SELF, self));
    snprintf(path, sizeof path, "%s/stand-ins/%s", dirname(self), soname);
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!library)
        FAIL("%s", dlerror());
    return library;
}

void exec_case(const way *how, const char *name)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    execl(SELF, "contract", CHILD_FLAG, how->name, name, (char *)NULL);
    FAIL("cannot start %s: %m", name);
}

void exec_helper(const char *name)
{
    exec_case(this_way, name);
}

helper start_helper(const char *name, bool with_preload)
{
    int ends[2];
    CHECK(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0);
    pid_t pid = fork();
    CHECK(pid >= 0);
    if (pid == 0) {
        CHECK(dup2(ends[1], HELPER_SOCKET) == HELPER_SOCKET);
        if (!with_preload)
            unsetenv("LD_PRELOAD");
        exec_case(with_preload ? this_way : find_way("native"), name);
    }
    close(ends[1]);
    return (helper){.pid = pid, .socket = ends[0]};
}

void finish_child(pid_t pid)
{
    int status = 0;
    CHECK(waitpid(pid, &status, 0) == pid);
    if (status != 0)
        FAIL("a child process ended with wait status %#x", status);
}

void finish_helper(helper other)
{
    close(other.socket);
    finish_child(other.pid);
}

void send_bytes(int socket, const void *data, size_t bytes)
{
    CHECK(send(socket, data, bytes, MSG_NOSIGNAL) == (ssize_t)bytes);
}

bool receive_bytes(int socket, void *data, size_t bytes)
{
    return recv(socket, data, bytes, MSG_WAITALL) == (ssize_t)bytes;
}

static void skip_what_cannot_run(unsigned needs)
{
    if (needs & TWO_DEVICES) {
        int count = 0, reachable = 0;
        OK(cuDeviceGetCount(&count));
        if (count < 2)
            skip("needs two GPUs");
        OK(cuDeviceCanAccessPeer(&reachable, 1, 0));
        if (!reachable)
            skip("needs two GPUs with peer access");
    }
    int version = 0;
    OK(cuDriverGetVersion(&version));
    if (version < 12050 && ((needs & NEW_DRIVER) || way_has(FENCES)))
        skip("needs a driver for CUDA 12.5 or later");
}

/* These are all the ways in which a cache can wait for work that it did not queue. */
static bool drop_waits(void *user, const char *name, CUresult *result)
{
    (void)user;
    *result = CUDA_SUCCESS;
    return strcmp(name, "cuCtxSynchronize") == 0 || strcmp(name, "cuCtxRecordEvent") == 0 ||
           strcmp(name, "cuEventRecord") == 0;
}

void run_case(const way *how, const contract_case *entry)
{
    this_way = how;
    CHECK(way_has(PRELOAD) == (CUALLOC(version) != NULL));
    if (!(entry->needs & COLD)) {
        use_device(0);
        skip_what_cannot_run(entry->needs);
    }
    if (getenv(NO_WAIT_VARIABLE) && CUALLOC_SIM(intercept))
        CUALLOC_SIM(intercept)(drop_waits, NULL);
    entry->body();

    /* An old driver earns a note, and a helper's words are for its case to judge. */
    if (!(entry->needs & (SPEAKS | HELPER)) && !way_has(OLD_DRIVER))
        EQUAL(times_said("cualloc:"), 0);
}
