"""Takes each size that it is given, in MiB, and keeps it."""

import sys

import torch
from common import mebibytes, observe

kept = []
for size in sys.argv[1:]:
    kept.append(torch.empty(mebibytes(int(size)), device="cuda"))  # kept
observe("filled")
