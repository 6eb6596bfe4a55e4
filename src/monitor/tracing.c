#include "monitor/tracing.h"

#include <stdio.h>
#include <unistd.h>

#include "base/log.h"
#include "monitor/files.h"
#include "monitor/process.h"

static void add_path(const cua_books *books, cua_text *path)
{
    char ending[32];
    snprintf(ending, sizeof ending, CUA_FILES_TRACE_ENDING, books->account.ordinal);
    cua_files_path(ending, path);
}

static cua_trace *open_trace(const cua_books *books)
{
    cua_text path = {0}, conf = {0};
    add_path(books, &path);
    cua_config_canonical(&cua_monitor.config, &conf);
    cua_trace_header header = {.total_bytes = books->account.card.total_bytes,
                               .pytorch = cua_books_see_tensors(books),
                               .simulated = books->account.card.simulated,
                               .conf = cua_text_string(&conf),
                               .pytorch_conf = cua_process_pytorch_conf()};
    cua_error error = {"out of host memory"};
    cua_trace *trace = path.failed ? NULL : cua_trace_open(path.data, &header, &error);
    if (!trace)
        cua_log("no trace is recorded: %s", error.text);
    cua_text_destroy(&path);
    cua_text_destroy(&conf);
    return trace;
}

static bool is_traced(const cua_books *books, cua_via via)
{
    if (cua_books_see_tensors(books))
        return via == CUA_VIA_PYTORCH;
    return via == CUA_VIA_POOL || via == CUA_VIA_MALLOC || via == CUA_VIA_SPILL ||
           via == CUA_VIA_ASYNC;
}

cua_trace *cua_tracing_for(cua_books *books, cua_via via)
{
    if (books->traced_enough || cua_monitor.abandoned || !is_traced(books, via))
        return NULL;
    if (!books->trace) {
        books->trace = open_trace(books);
        books->traced_enough = !books->trace;
    }
    return books->trace;
}

void cua_tracing_step(cua_books *books)
{
    if (books->trace)
        cua_trace_step(books->trace);
}

void cua_tracing_oom(cua_books *books, cua_via via, uint64_t bytes)
{
    if (cua_monitor.config.trace && bytes != CUA_UNKNOWN && cua_tracing_for(books, via))
        cua_trace_oom(books->trace, bytes);
}

void cua_tracing_restart(cua_books *books)
{
    if (!books->trace)
        return;
    cua_trace_close(books->trace);
    books->trace = NULL;
    cua_text path = {0};
    add_path(books, &path);
    if (!path.failed)
        unlink(path.data);
    cua_text_destroy(&path);
}

void cua_tracing_end(cua_books *books)
{
    if (books->trace)
        cua_trace_close(books->trace);
    books->trace = NULL;
    books->traced_enough = true;
}
