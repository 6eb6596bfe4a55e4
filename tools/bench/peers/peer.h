/* peer.h: what an allocator offers the benchmark. Each is a shared library. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

/* Called once, with the primary context of device 0 current. */
bool peer_start(void);

/* NULL when memory has run out. */
void *peer_alloc(size_t bytes);
void peer_free(void *block, size_t bytes);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
