/* cualloc.h: ask cualloc about GPU memory from inside a program.
 *
 * Link with -lcualloc, ahead of any CUDA library, or find these functions with dlsym(RTLD_DEFAULT)
 * in a program that may run without the preload. All are thread-safe and none starts CUDA. A device
 * is CUDA's ordinal. Functions that return int give 0, or an errno value. */
#ifndef CUALLOC_H
#define CUALLOC_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define CUALLOC_API __attribute__((visibility("default")))
#define CUALLOC_ALL_DEVICES (-1)

/* The release, such as "0.1.0". */
CUALLOC_API const char *cualloc_version(void);

/* Reads one statistic by its name in torch.cuda.memory_stats(), such as "allocated_bytes.all.peak".
 * A device that has not been used reads 0. ENOENT: no such name. EINVAL: no such device. */
CUALLOC_API int cualloc_stat(int device, const char *name, uint64_t *value);

/* The names that cualloc_stat knows, from index 0 until NULL. */
CUALLOC_API const char *cualloc_stat_name(size_t index);

/* Gives the cache's idle memory back to the driver and returns how many bytes that was. It waits
 * for the device as cudaFree does, and does nothing during a stream capture. */
CUALLOC_API uint64_t cualloc_trim(int device);

/* Marks the end of a training step. Leaks are judged by growth from step to step; without marks,
 * steps are inferred. */
CUALLOC_API void cualloc_step(void);

/* Writes a dump for `cualloc report`: to `path` or, if that is NULL, under a name of its own in
 * CUALLOC_DIR. Unless `written` is NULL it receives the path, cut to `capacity` bytes.
 * ENODEV: the process has not used CUDA. EIO: the write failed, and standard error says why. */
CUALLOC_API int cualloc_dump(const char *path, char *written, size_t capacity);

#ifdef __cplusplus
}
#endif

#endif
