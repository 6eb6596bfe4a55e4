"""Takes each size that it is given, in MiB, and keeps it."""

import os
import sys

import torch
from common import mebibytes, observe

if "FRACTION" in os.environ:
    torch.cuda.set_per_process_memory_fraction(float(os.environ["FRACTION"]))
kept = []
for size in sys.argv[1:]:
    kept.append(torch.empty(mebibytes(int(size)), device="cuda"))  # kept
observe("filled")
