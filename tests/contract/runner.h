/* runner.h: what the runner and the process of a case share. */
#pragma once

#include "case.h"

#define CHILD_FLAG "--child"
#define NO_WAIT_VARIABLE "CONTRACT_NO_WAIT"

typedef struct {
    const char *name;
    unsigned traits;
    const char *conf;
    const char *sim_driver; /* the simulated driver's version, or NULL for any driver */
} way;

extern const way ways[];
extern const size_t way_count;

/* Both give NULL for an unknown name. */
const way *find_way(const char *name);
const contract_case *find_case(const char *name);

const contract_case *first_case(void);

/* Starts this program afresh, to run one case. */
_Noreturn void exec_case(const way *how, const char *name);

/* Runs one case in this process. */
void run_case(const way *how, const contract_case *entry);
