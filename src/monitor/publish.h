/* publish.h: prints reports and writes dumps. Hold no lock. */
#pragma once

#include "monitor/monitor.h"

/* A request of the program's, for `requested_bytes`, has failed. Returns once its dump is on disk.
 */
void cua_publish_failure(cua_account *account, const cua_refusal *refusal,
                         uint64_t requested_bytes);

/* A request whose failure was published has now succeeded. */
void cua_publish_recovery(uint64_t bytes);

void cua_publish_exit(void);

typedef struct {
    int ordinal;
    cua_refusal refusal;
    uint64_t usual_request_bytes, repeats, recoveries;
} cua_last_failure;

/* Returns false if nothing has failed. */
bool cua_publish_last_failure(cua_last_failure *failure);
