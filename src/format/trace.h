/* trace.h: writes allocation events to a file that `cualloc replay` reads. A writer has no lock.
 * Events survive the death of the process, and a failure to write only ends the trace. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/status.h"

typedef struct cua_trace cua_trace;

typedef struct {
    uint64_t total_bytes;
    bool pytorch; /* the events are PyTorch's tensors */
    bool simulated;
    const char *conf, *pytorch_conf;
} cua_trace_header;

/* One trace holds one device's events. Returns NULL and fills *error on failure. */
cua_trace *cua_trace_open(const char *path, const cua_trace_header *header, cua_error *error);

/* An address serves as `id`: it may be used again once it has been freed. */
void cua_trace_alloc(cua_trace *trace, uint64_t id, uint64_t bytes);
void cua_trace_free(cua_trace *trace, uint64_t id);
void cua_trace_step(cua_trace *trace);
void cua_trace_oom(cua_trace *trace, uint64_t bytes);
void cua_trace_close(cua_trace *trace);
