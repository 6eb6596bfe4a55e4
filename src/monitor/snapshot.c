/* The running process as a snapshot. */
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "base/thread.h"
#include "monitor/cupti_link.h"
#include "monitor/process.h"
#include "monitor/publish.h"
#include "monitor/survey.h"
#include "report/label.h"

enum {
    SOURCE_BYTES = 200 /* of a line of code */
};

static void add_setting(void *user, const char *key, const char *value, bool given)
{
    (void)given;
    cua_snapshot *snapshot = user;
    cua_setting *settings = cua_arena_extend(&snapshot->arena, snapshot->settings,
                                             snapshot->setting_count, sizeof *settings);
    if (!settings)
        return;
    settings[snapshot->setting_count++] = (cua_setting){cua_arena_string(&snapshot->arena, key),
                                                        cua_arena_string(&snapshot->arena, value)};
    snapshot->settings = settings;
}

static void add_settings(cua_snapshot *snapshot)
{
    cua_text conf = {0};
    cua_config_canonical(&cua_monitor.config, &conf);
    snapshot->conf = cua_arena_string(&snapshot->arena, cua_text_string(&conf));
    cua_text_destroy(&conf);
    cua_config_each(&cua_monitor.config, add_setting, snapshot);
}

static const char *read_line(const char *path, uint32_t number, cua_arena *arena)
{
    struct stat status;
    FILE *file = stat(path, &status) == 0 && S_ISREG(status.st_mode) ? fopen(path, "re") : NULL;
    if (!file)
        return "";
    for (int c; number > 1 && (c = getc_unlocked(file)) != EOF;)
        number -= c == '\n';
    char line[SOURCE_BYTES];
    bool found = fgets(line, sizeof line, file);
    fclose(file);
    if (!found)
        return "";
    const char *start = line + strspn(line, " \t");
    return cua_arena_copy(arena, start, strcspn(start, "\r\n"));
}

static const char *source_of(const cua_stack *stack, cua_arena *arena)
{
    const cua_frame *frame = cua_place_of(stack).line;
    return frame && frame->line ? read_line(frame->file, frame->line, arena) : "";
}

static void add_failure(cua_snapshot *snapshot, cua_symbols *symbols)
{
    cua_last_failure last;
    if (!cua_publish_last_failure(&last))
        return;
    cua_failure *failure = cua_arena_alloc(&snapshot->arena, 1, sizeof *failure);
    if (!failure)
        return;
    *failure = (cua_failure){
        .ordinal = last.ordinal,
        .tried_bytes = last.refusal.bytes,
        .via = last.refusal.via,
        .call = last.refusal.call,
        .stack = cua_symbols_resolve(symbols, last.refusal.stack, &snapshot->arena),
        .usual_request_bytes = last.usual_request_bytes,
        .capped = last.refusal.capped,
        .may_recover = last.refusal.may_recover,
        .repeats = last.repeats,
        .recoveries = last.recoveries,
    };
    failure->source = source_of(&failure->stack, &snapshot->arena);
    snapshot->failure = failure;
}

static void add_device(cua_snapshot *snapshot, cua_books *books, cua_symbols *symbols)
{
    cua_snapshot_device *devices = cua_arena_extend(&snapshot->arena, snapshot->devices,
                                                    snapshot->device_count, sizeof *devices);
    if (!devices)
        return;
    snapshot->devices = devices;
    snapshot->simulated |= books->account.card.simulated;
    cua_arena scratch = {0};
    cua_survey survey = {.books = books,
                         .device = &devices[snapshot->device_count++],
                         .arena = &snapshot->arena,
                         .scratch = &scratch};
    cua_survey_copy(&survey);
    cua_survey_card(&survey);
    cua_survey_arrange(&survey, symbols);
    cua_survey_neighbours(&survey);
    snapshot->arena.failed |= scratch.failed;
    cua_arena_destroy(&scratch);
}

static void add_named_parts(void *snapshot)
{
    cua_symbols *symbols = cua_symbols_open();
    CUA_EACH_BOOKS(books)
    add_device(snapshot, books, symbols);
    add_failure(snapshot, symbols);
    cua_symbols_close(symbols);
}

cua_status cua_monitor_snapshot(cua_snapshot *snapshot, const char *reason)
{
    cua_snapshot_init(snapshot);
    if (!cua_monitor_active())
        return CUA_UNSUPPORTED;
    int saved_errno = errno;
    cua_cupti_settle();
    snapshot->version = CUALLOC_VERSION;
    snapshot->reason = cua_arena_string(&snapshot->arena, reason);
    cua_process_describe(snapshot);
    add_settings(snapshot);

    if (!cua_thread_call_with_room(add_named_parts, snapshot))
        snapshot->arena.failed = true;
    if (!snapshot->arena.failed)
        cua_snapshot_derive(snapshot);
    errno = saved_errno;
    return snapshot->arena.failed ? CUA_NO_HOST_MEMORY : CUA_OK;
}
