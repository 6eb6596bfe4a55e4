/* footprint.h: how much of a device an allocation takes. CUDA documents neither figure and has no
 * call that tells them, so these are estimates. */
#pragma once

#include <cuda.h>
#include <stdint.h>

/* For cuMemAlloc and its relatives: 512-byte units up to 1 MiB, and whole 2 MiB pages beyond. */
uint64_t cua_footprint_of_block(uint64_t requested_bytes);

/* The bytes of an array's elements, over all its mipmap `levels` (1 for a plain array). It is 0 for
 * an array that is given its memory later, and for a shape that is NULL or absurd. */
uint64_t cua_footprint_of_array(const CUDA_ARRAY3D_DESCRIPTOR *shape, unsigned levels);
uint64_t cua_footprint_of_flat_array(const CUDA_ARRAY_DESCRIPTOR *shape);
