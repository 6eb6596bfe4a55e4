/* ledger.h: what each call site holds on one device. It has no lock. */
#pragma once

#include <stdint.h>

/* The ledger's note on one live block, kept by whoever keeps the block. At most 16 bytes. */
typedef struct {
    uint32_t site;
    uint64_t born_ns;
} cua_holding;
