"""Another library asks the driver for memory while PyTorch's cache holds most of the GPU idle."""

import ctypes

import torch

GIB = 1 << 30
OUT_OF_MEMORY = 2

weights = torch.empty(2 * GIB, dtype=torch.uint8, device="cuda")
activations = torch.empty(5 * GIB, dtype=torch.uint8, device="cuda")
del activations

driver, buffer = ctypes.CDLL("libcuda.so.1"), ctypes.c_uint64()
result = driver.cuMemAlloc_v2(ctypes.byref(buffer), ctypes.c_size_t(2 * GIB))
assert result == OUT_OF_MEMORY
