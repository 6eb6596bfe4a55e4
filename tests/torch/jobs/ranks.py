"""Under torchrun: rank 1 touches GPU 0 by mistake, and rank 2 runs out of memory."""

import contextlib
import os

import torch
from common import mebibytes

rank = int(os.environ["LOCAL_RANK"])
if rank == 1:
    torch.empty(mebibytes(1), device="cuda:0")
torch.cuda.set_device(rank)
shard = torch.empty(mebibytes(300), device="cuda")
if rank == 2:
    with contextlib.suppress(torch.cuda.OutOfMemoryError):
        extra = torch.empty(mebibytes(900), device="cuda")  # extra
