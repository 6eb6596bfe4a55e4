#include "sim/driver/storage.h"

#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

static uint64_t chunk_count(const sim_storage *storage)
{
    return cua_round_up(storage->bytes, SIM_CHUNK_BYTES) / SIM_CHUNK_BYTES;
}

static uint64_t chunk_bytes(const sim_storage *storage, uint64_t index)
{
    return cua_min(SIM_CHUNK_BYTES, storage->bytes - index * SIM_CHUNK_BYTES);
}

unsigned char *sim_storage_at(sim_storage *storage, uint64_t offset, bool writing)
{
    if (storage->shared)
        return storage->shared + offset;
    uint64_t index = offset / SIM_CHUNK_BYTES;
    if (!storage->chunks || !storage->chunks[index]) {
        if (!writing)
            return NULL;
        if (!storage->chunks)
            storage->chunks = sim_new(chunk_count(storage) * sizeof *storage->chunks);
        storage->chunks[index] = sim_new(chunk_bytes(storage, index));
    }
    return storage->chunks[index] + offset % SIM_CHUNK_BYTES;
}

static void drop_chunks(sim_storage *storage)
{
    for (uint64_t i = 0; storage->chunks && i < chunk_count(storage); i++) {
        if (storage->chunks[i])
            sim_delete(storage->chunks[i]);
    }
    sim_delete(storage->chunks);
    storage->chunks = NULL;
}

CUresult sim_storage_attach(sim_storage *storage, int fd)
{
    struct stat file;
    void *mapped = MAP_FAILED;
    if (!fstat(fd, &file))
        mapped = mmap(NULL, (size_t)file.st_size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (mapped == MAP_FAILED) {
        close(fd);
        return CUDA_ERROR_MAP_FAILED;
    }
    storage->bytes = (uint64_t)file.st_size;
    storage->shared = mapped;
    storage->fd = fd;
    return CUDA_SUCCESS;
}

CUresult sim_storage_share(sim_storage *storage)
{
    if (storage->shared)
        return CUDA_SUCCESS;
    int fd = memfd_create("cualloc-sim", MFD_CLOEXEC);
    if (fd < 0)
        return CUDA_ERROR_OPERATING_SYSTEM;
    if (ftruncate(fd, (off_t)storage->bytes)) {
        close(fd);
        return CUDA_ERROR_OPERATING_SYSTEM;
    }
    SIM_TRY(sim_storage_attach(storage, fd));
    for (uint64_t i = 0; storage->chunks && i < chunk_count(storage); i++) {
        if (storage->chunks[i])
            memcpy(storage->shared + i * SIM_CHUNK_BYTES, storage->chunks[i],
                   chunk_bytes(storage, i));
    }
    drop_chunks(storage);
    return CUDA_SUCCESS;
}

void sim_storage_clear(sim_storage *storage)
{
    drop_chunks(storage);
    if (storage->shared) {
        munmap(storage->shared, storage->bytes);
        close(storage->fd);
        storage->shared = NULL;
    }
}
