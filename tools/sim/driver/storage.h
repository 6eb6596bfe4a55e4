/* storage.h: the bytes of a piece of device memory. They cost host memory only where they have been
 * set to something other than zero. All zeros but `bytes` is an untouched piece. */
#pragma once

#include "sim/driver/machine.h"

#define SIM_CHUNK_BYTES (64 * CUA_KIB)

typedef struct {
    uint64_t bytes;
    unsigned char **chunks;
    unsigned char *shared; /* replaces the chunks once another process may see them */
    int fd;                /* of `shared` */
} sim_storage;

/* The host address of the byte at `offset`, good up to the end of its chunk. Unless `writing`, it
 * is NULL where all of that is zero. */
unsigned char *sim_storage_at(sim_storage *storage, uint64_t offset, bool writing);

/* Moves the bytes into a file that other processes can map. */
CUresult sim_storage_share(sim_storage *storage);

/* Maps such a file. It takes over `fd`, even when it fails. */
CUresult sim_storage_attach(sim_storage *storage, int fd);

void sim_storage_clear(sim_storage *storage);
