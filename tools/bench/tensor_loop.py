"""Prints the nanoseconds that making and dropping one CUDA tensor takes, 12 Python frames deep.

It times one round for each line of input.
With the argument `history`, PyTorch records its own memory history with Python stacks.
"""

import importlib
import sys
import time

FRAMES, TENSORS = 12, 2_000

torch = importlib.import_module("torch")


def one_round(frames: int) -> float:
    if frames > 1:
        return one_round(frames - 1)
    device = torch.device("cuda")
    start = time.perf_counter_ns()
    for _ in range(TENSORS):
        torch.empty(1024, device=device)
    return (time.perf_counter_ns() - start) / TENSORS


if sys.argv[1:] == ["history"]:
    torch.cuda.memory._record_memory_history(stacks="python", max_entries=100_000)
for _ in sys.stdin:
    print(one_round(FRAMES), flush=True)
