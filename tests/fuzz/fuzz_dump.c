/* A dump is refused with a reason, or is usable. */
#include "fuzz.h"

int LLVMFuzzerTestOneInput(const char *data, size_t bytes)
{
    cua_snapshot snapshot;
    cua_error error = {0};
    cua_snapshot_init(&snapshot);
    if (cli_dump_parse(data, bytes, &snapshot, &error) == CUA_OK)
        require_usable(&snapshot);
    else
        require(*error.text);
    cua_snapshot_destroy(&snapshot);
    return 0;
}
