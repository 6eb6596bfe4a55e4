/* A PyTorch snapshot is refused with a reason, or is usable. fuzz_trace.c reads its history. */
#include "fuzz.h"

int LLVMFuzzerTestOneInput(const char *data, size_t bytes)
{
    cua_snapshot snapshot;
    cua_error error = {0};
    if (cli_pickle_read_snapshot(data, bytes, &snapshot, &error) == CUA_OK)
        require_usable(&snapshot);
    else
        require(*error.text);
    cua_snapshot_destroy(&snapshot);
    return 0;
}
