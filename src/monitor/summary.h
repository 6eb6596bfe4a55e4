/* summary.h: a process's totals, for the lines that `cualloc run` prints at the end.
 *
 * `run` names a folder in CUA_SUMMARY_VARIABLE. Each process maps a file of its own there and keeps
 * it fresh, so the figures outlast an abort, a kill or _exit. Without the variable nothing is kept.
 * Call these with no lock held. */
#pragma once

#include "monitor/monitor.h"

#define CUA_SUMMARY_VARIABLE "CUALLOC_SUMMARY_DIR"

enum {
    CUA_SUMMARY_FORMAT = 1, /* raise it with any change to the structs below */
    CUA_SUMMARY_SITES = 5,
};

typedef struct {
    int32_t ordinal;
    uint32_t simulated;
    uint64_t total_bytes;
    cua_totals totals;
} cua_summary_device;

typedef struct {
    uint64_t bytes; /* 0 in an unused entry */
    char place[160];
} cua_summary_site;

typedef struct {
    uint32_t format, finished;
    uint64_t pid, rank; /* the rank may be CUA_UNKNOWN */
    uint32_t device_count;
    cua_summary_device devices[CUA_MAX_DEVICES];
    cua_summary_site spilled[CUA_SUMMARY_SITES]; /* the largest first */
} cua_summary;

/* Whether a summary from another process is of this format and safe to use. */
static inline bool cua_summary_check(const cua_summary *summary)
{
    for (size_t i = 0; i < CUA_SUMMARY_SITES; i++)
        if (summary->spilled[i].place[sizeof summary->spilled[i].place - 1])
            return false;
    return summary->format == CUA_SUMMARY_FORMAT && summary->device_count <= CUA_MAX_DEVICES;
}

/* Stores the present totals; the spilled sites are left as they are. */
void cua_summary_fill(cua_summary *summary);

/* Call once, when the monitor has started. */
void cua_summary_start(void);

/* Call after each OOM, repeats too, since the program may abort next; and with `finished` at exit.
 * Not in the child of a fork. */
void cua_summary_update(bool finished);
