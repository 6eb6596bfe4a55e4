#include "cualloc/jobs.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/units.h"
#include "monitor/live.h"

#define ANSWER_LIMIT_BYTES (2 * CUA_GIB)

enum {
    DUMP_TIMEOUT_MS = 30000, /* naming a large program's stacks for the first time is slow */
    MOST_PIDS_NAMED = 16,
};

static int by_pid(const void *left, const void *right)
{
    const cli_job *a = left, *b = right;
    return a->pid != b->pid ? (a->pid < b->pid ? -1 : 1) : strcmp(a->name, b->name);
}

/* A name is listed again for each connection to it. */
static size_t sort_and_drop_repeats(cli_job *jobs, size_t count)
{
    size_t kept = 0;
    qsort(jobs, count, sizeof *jobs, by_pid);
    for (size_t i = 0; i < count; i++)
        if (!kept || by_pid(&jobs[kept - 1], &jobs[i]) != 0)
            jobs[kept++] = jobs[i];
    return kept;
}

cli_job *cli_jobs_list(cua_arena *arena, size_t *count)
{
    char mark[CUA_SERVER_NAME_BYTES], line[512];
    size_t mark_length = (size_t)snprintf(mark, sizeof mark, " @" CUA_LIVE_PREFIX, geteuid());
    cli_job *jobs = NULL;
    *count = 0;

    FILE *table = fopen("/proc/net/unix", "re");
    if (!table)
        return NULL;
    while (fgets(line, sizeof line, table)) {
        const char *found = strstr(line, mark);
        cli_job *grown = found ? cua_arena_extend(arena, jobs, *count, sizeof *jobs) : NULL;
        if (!grown)
            continue;
        jobs = grown;
        cli_job *job = &jobs[(*count)++];
        const char *name = found + strlen(" @");
        snprintf(job->name, sizeof job->name, "%.*s", (int)strcspn(name, "\n"), name);
        job->pid = strtoull(found + mark_length, NULL, 10);
    }
    fclose(table);
    if (jobs)
        *count = sort_and_drop_repeats(jobs, *count);
    return jobs;
}

static bool exchange(const cua_socket *link, char request, cua_text *out)
{
    uint64_t left_bytes;
    if (!cua_socket_send(link, &request, 1) ||
        !cua_socket_receive(link, &left_bytes, sizeof left_bytes))
        return false;
    if (left_bytes > ANSWER_LIMIT_BYTES) {
        errno = EMSGSIZE;
        return false;
    }
    char chunk[64 * CUA_KIB];
    for (size_t bytes; (bytes = cua_min(left_bytes, sizeof chunk)); left_bytes -= bytes) {
        if (!cua_socket_receive(link, chunk, bytes))
            return false;
        cua_text_add(out, chunk, bytes);
    }
    errno = ENOMEM;
    return !out->failed;
}

cua_status cli_job_ask(const cli_job *job, char request, unsigned timeout_ms, cua_text *out,
                       cua_error *error)
{
    cua_socket link;
    if (cua_socket_connect(&link, job->name, timeout_ms)) {
        bool answered = exchange(&link, request, out);
        cua_socket_close(&link);
        if (answered)
            return CUA_OK;
    }
    bool gone = errno == ECONNREFUSED || errno == EPIPE;
    return cua_fail(error, CUA_IO_ERROR, "pid %" PRIu64 " gave no answer: %s", job->pid,
                    errno == EAGAIN ? "it is stopped or busy"
                    : gone          ? "it is ending"
                                    : strerror(errno));
}

/* The pid by which this process knows the job, which is another than the job's own if that runs in
 * a container. */
static uint64_t pid_seen_here(const cli_job *job)
{
    const unsigned timeout_ms = 100;
    cua_socket link;
    if (!cua_socket_connect(&link, job->name, timeout_ms))
        return job->pid;
    cua_socket_close(&link);
    return link.peer_pid > 0 ? (uint64_t)link.peer_pid : job->pid;
}

cua_status cli_job_dump(uint64_t pid, cua_text *out, cua_error *error)
{
    cua_arena arena = {0};
    cua_text others = {0};
    size_t count;
    const cli_job *jobs = cli_jobs_list(&arena, &count), *wanted = NULL;
    for (size_t i = 0; i < count && !wanted; i++) {
        uint64_t seen = pid_seen_here(&jobs[i]);
        if (seen == pid)
            wanted = &jobs[i];
        else if (i < MOST_PIDS_NAMED)
            cua_text_printf(&others, "%s %" PRIu64, i ? "," : "; these are:", seen);
    }
    cua_status status =
        wanted ? cli_job_ask(wanted, CUA_LIVE_DUMP, DUMP_TIMEOUT_MS, out, error)
               : cua_fail(error, CUA_BAD_INPUT,
                          "pid %" PRIu64 " is not a process of yours that is using CUDA under "
                          "cualloc%s",
                          pid, count ? cua_text_string(&others) : ", and there is none here");
    cua_text_destroy(&others);
    cua_arena_destroy(&arena);
    return status;
}
