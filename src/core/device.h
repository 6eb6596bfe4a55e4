/* device.h: what a pool needs from a GPU. The driver implements it, and so does the model.
 *
 * The pool is consistent whenever it calls alloc, release or may_release, and it reads its state
 * afresh afterwards. So the owner may drop its lock inside those three and let other threads use
 * the pool. It keeps the lock inside the rest. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/status.h"

/* Giving memory back waits for the device, so the owner decides when that is harmless. */
typedef enum {
    CUA_RELEASE_IF_QUIET, /* tidying up: only if no wait can come of it */
    CUA_RELEASE_WAITING,  /* the program is in a call that waits anyway, or is out of memory */
} cua_release_need;

typedef struct cua_device cua_device;

/* Virtual memory management, for the page engine. Sizes are multiples of granule_bytes. */
typedef struct {
    cua_status (*reserve)(cua_device *, uint64_t bytes, uint64_t *addr);
    void (*unreserve)(cua_device *, uint64_t addr, uint64_t bytes);
    cua_status (*create)(cua_device *, uint64_t bytes, uint64_t *handle);
    void (*destroy)(cua_device *, uint64_t handle, uint64_t bytes);
    cua_status (*map)(cua_device *, uint64_t addr, uint64_t bytes, uint64_t handle);
    /* These two take a run of whole mappings within one reservation. */
    cua_status (*set_access)(cua_device *, uint64_t addr, uint64_t bytes);
    cua_status (*unmap)(cua_device *, uint64_t addr, uint64_t bytes);
} cua_device_paging;

struct cua_device {
    /* CUA_NO_DEVICE_MEMORY and CUA_OVER_CAP, here and from paging, are refusals: the pool gives
     * back idle memory and asks again. Any other failure goes straight to the pool's caller. */
    cua_status (*alloc)(cua_device *, uint64_t bytes, uint64_t *addr);
    void (*release)(cua_device *, uint64_t addr, uint64_t bytes);

    /* Asked before each batch of release, unmap or destroy calls on memory that was in use. */
    bool (*may_release)(cua_device *, cua_release_need need);

    /* What the driver has free now, ignoring any cap; UINT64_MAX if it will not say. */
    uint64_t (*free_bytes)(cua_device *);

    uint64_t total_bytes;
    uint64_t cap_bytes; /* UINT64_MAX for none. The device enforces it */

    const cua_device_paging *paging; /* NULL without VMM */
    uint64_t granule_bytes;
};
