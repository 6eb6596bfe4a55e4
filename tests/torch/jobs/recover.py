"""Needs PyTorch to empty its cache, under the profiler; prints the profiler's memory events."""

import torch
from common import mebibytes, observe
from torch.profiler import ProfilerActivity, profile

with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiler:
    first = torch.empty(mebibytes(600), device="cuda")
    second = torch.empty(mebibytes(30), device="cuda")
    del first
    torch.empty(mebibytes(800), device="cuda")
events = profiler.profiler.kineto_results.events()
print(*(event.nbytes() >> 20 for event in events if event.name() == "[memory]"))
observe("recovered")
