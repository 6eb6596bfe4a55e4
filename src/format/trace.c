/* Events are stored into a shared mapping of the file, so each costs no system call and is in the
 * kernel's hands at once. The file grows a window at a time, filled with blank lines: writing those
 * is where a full disk shows, and a trace that was never closed is still valid text. */
#include "format/trace.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/log.h"
#include "base/text.h"

#define CUT_LINE "# " CUA_TRACE_KEY_CUT "\n"

enum {
    GROWTH_BYTES = 128 * 1024,
    BLANK_BYTES = 4096,
    MAX_LINE_BYTES = 48,
};

/* It has pages of its own, which a forked child sees as zeros. */
struct cua_trace {
    char *window; /* NULL once the trace has ended */
    off_t window_offset, length, file_bytes;
    dev_t device;
    ino_t inode;
    char path[PATH_MAX];
};

/* The host may close any descriptor, so the file is opened afresh each time. -1 if it is gone. */
static int reopen(const cua_trace *trace)
{
    int fd = open(trace->path, O_RDWR | O_APPEND | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
    struct stat file;
    if (fd < 0 || (!fstat(fd, &file) && file.st_dev == trace->device &&
                   file.st_ino == trace->inode && file.st_size >= trace->file_bytes))
        return fd;
    close(fd);
    errno = ESTALE;
    return -1;
}

static void unmap_window(cua_trace *trace)
{
    if (trace->window)
        munmap(trace->window, (size_t)(trace->file_bytes - trace->window_offset));
    trace->window = NULL;
}

/* On failure the old window stays. */
static bool move_window(cua_trace *trace, int fd)
{
    char blank[BLANK_BYTES];
    memset(blank, '\n', sizeof blank);
    for (size_t added = 0; added < GROWTH_BYTES; added += sizeof blank)
        if (!cua_write_all(fd, blank, sizeof blank))
            return false;
    off_t file_bytes = trace->file_bytes + GROWTH_BYTES;
    off_t offset = trace->length - trace->length % sysconf(_SC_PAGESIZE);
    char *window =
        mmap(NULL, (size_t)(file_bytes - offset), PROT_READ | PROT_WRITE, MAP_SHARED, fd, offset);
    if (window == MAP_FAILED)
        return false;
    unmap_window(trace);
    trace->window = window;
    trace->window_offset = offset;
    trace->file_bytes = file_bytes;
    return true;
}

/* A line is a comment until it is whole, so a kill cannot leave half a number in force. */
static void store(cua_trace *trace, const char *line, size_t bytes)
{
    char *to = trace->window + (trace->length - trace->window_offset);
    *to = '#';
    atomic_signal_fence(memory_order_seq_cst);
    memcpy(to + 1, line + 1, bytes - 1);
    atomic_signal_fence(memory_order_seq_cst);
    *to = *line;
    trace->length += (off_t)bytes;
}

static void finish(cua_trace *trace)
{
    unmap_window(trace);
    int fd = reopen(trace);
    if (fd < 0)
        return;
    if (ftruncate(fd, trace->length) == 0) /* if not, blank lines remain, which is harmless */
        trace->file_bytes = trace->length;
    close(fd);
}

static CUA_COLD void grow_or_end(cua_trace *trace)
{
    int saved_errno = errno, fd = reopen(trace);
    if (fd < 0 || !move_window(trace, fd)) {
        cua_log("the trace %s ends here: %s", trace->path, strerror(errno));
        store(trace, CUT_LINE, strlen(CUT_LINE));
        finish(trace);
    }
    if (fd >= 0)
        close(fd);
    errno = saved_errno;
}

static char *number_before(char *end, uint64_t number)
{
    do
        *--end = (char)('0' + number % 10);
    while (number /= 10);
    *--end = ' ';
    return end;
}

static void add_event(cua_trace *trace, char letter, const uint64_t *numbers, size_t count)
{
    if (!trace->window)
        return;
    char line[MAX_LINE_BYTES], *end = line + sizeof line, *start = end;
    *--start = '\n';
    while (count)
        start = number_before(start, numbers[--count]);
    *--start = letter;
    store(trace, start, (size_t)(end - start));
    if (CUA_UNLIKELY(trace->file_bytes - trace->length < (off_t)(sizeof line + sizeof CUT_LINE)))
        grow_or_end(trace);
}

void cua_trace_alloc(cua_trace *trace, uint64_t id, uint64_t bytes)
{
    add_event(trace, 'a', (uint64_t[]){id, bytes}, 2);
}

void cua_trace_free(cua_trace *trace, uint64_t id)
{
    add_event(trace, 'f', &id, 1);
}

void cua_trace_step(cua_trace *trace)
{
    add_event(trace, 's', NULL, 0);
}

void cua_trace_oom(cua_trace *trace, uint64_t bytes)
{
    add_event(trace, 'o', &bytes, 1);
}

static void add_setting(cua_text *text, const char *key, const char *value)
{
    if (!value || !*value)
        return;
    cua_text_printf(text, "# %s ", key);
    cua_text_quote(text, value);
    cua_text_puts(text, "\n");
}

static bool write_header(cua_trace *trace, int fd, const cua_trace_header *header)
{
    cua_text text = {0};
    cua_text_printf(&text,
                    "# " CUA_TRACE_KEY_VERSION " %d\n# " CUA_TRACE_KEY_TOTAL " %" PRIu64 "\n",
                    CUA_TRACE_VERSION, header->total_bytes);
    add_setting(&text, CUA_TRACE_KEY_ALLOCATOR, header->pytorch ? "pytorch" : "cualloc");
    add_setting(&text, CUA_TRACE_KEY_SIMULATED, header->simulated ? "true" : NULL);
    add_setting(&text, CUA_TRACE_KEY_CONF, header->conf);
    add_setting(&text, CUA_TRACE_KEY_PYTORCH_CONF, header->pytorch_conf);
    if (text.failed)
        errno = ENOMEM;
    bool written = !text.failed && cua_write_all(fd, text.data, text.length);
    trace->length = trace->file_bytes = (off_t)text.length;
    cua_text_destroy(&text);
    return written;
}

/* Sets errno on failure, and leaves no file. */
static bool start(cua_trace *trace, const char *path, const cua_trace_header *header)
{
    /* Truncating an old file would kill whoever still has it mapped. */
    unlink(path);
    int fd = open(path, O_RDWR | O_APPEND | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (fd < 0)
        return false;
    struct stat file;
    bool started = !madvise(trace, sizeof *trace, MADV_WIPEONFORK) && !fstat(fd, &file) &&
                   realpath(path, trace->path) && write_header(trace, fd, header) &&
                   move_window(trace, fd);
    int cause = errno;
    close(fd);
    if (started) {
        trace->device = file.st_dev;
        trace->inode = file.st_ino;
    } else {
        unlink(path);
    }
    errno = cause;
    return started;
}

cua_trace *cua_trace_open(const char *path, const cua_trace_header *header, cua_error *error)
{
    int saved_errno = errno;
    cua_trace *trace =
        mmap(NULL, sizeof *trace, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (trace == MAP_FAILED || !start(trace, path, header)) {
        cua_fail(error, CUA_IO_ERROR, "cannot write the trace %s: %s", path, strerror(errno));
        if (trace != MAP_FAILED)
            munmap(trace, sizeof *trace);
        trace = NULL;
    }
    errno = saved_errno;
    return trace;
}

void cua_trace_close(cua_trace *trace)
{
    if (!trace)
        return;
    int saved_errno = errno;
    if (trace->window)
        finish(trace);
    munmap(trace, sizeof *trace);
    errno = saved_errno;
}
