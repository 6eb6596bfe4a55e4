/* collect.h: the folder in which a job's processes leave their totals (monitor/summary.h). */
#pragma once

#include "base/arena.h"
#include "cualloc/paths.h"
#include "monitor/summary.h"

/* Makes the folder and names it in the environment. Returns false with errno set. */
bool cli_collect_begin(cli_path *folder);

/* Returns what each process left of the GPUs that it used, in order of rank and pid, and removes
 * the folder. The result lives in `arena`. */
cua_summary *cli_collect_end(const cli_path *folder, cua_arena *arena, size_t *count);
