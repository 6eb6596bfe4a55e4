"""Holds 9.71 GiB in 10.14 GiB of segments, and asks for 230 MiB more."""

import torch
from common import mebibytes

spare = [torch.empty(mebibytes(220), device="cuda") for _ in range(44)]
del spare
weights = [torch.empty(mebibytes(210), device="cuda") for _ in range(44)]  # weights
features = torch.empty(mebibytes(703), device="cuda")  # features
output = torch.empty(mebibytes(230), device="cuda")  # output
