"""Each small result lands in the segment that a large temporary has just left."""

import torch
from common import mebibytes

results = []
for size in range(500, 580, 20):
    torch.empty(mebibytes(size), device="cuda")
    filler = [
        torch.empty(mebibytes(earlier - 2), device="cuda") for earlier in range(500, size, 20)
    ]
    results.append(torch.empty(mebibytes(2), device="cuda"))  # result
    del filler
torch.empty(mebibytes(2500), device="cuda")
