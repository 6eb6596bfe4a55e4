"""Steady training with batches of random size, then a request that no card could serve."""

import contextlib
import random
import sys

import torch
from common import mebibytes, mlp, observe

random.seed(1)
model = mlp(1024, 6)
optimizer = torch.optim.AdamW(model.parameters())


def step(rows):
    batch = torch.randn(rows, 1024, device="cuda")  # batch
    loss = model(batch).square().mean()  # forward
    optimizer.zero_grad()
    loss.backward()  # backward
    optimizer.step()  # optimizer


for number in range(40):
    step(random.randrange(16, 4096))
    if number % 10 == 5:
        torch.cuda.empty_cache()
observe("trained")
if "overflow" in sys.argv:
    for _ in range(3):
        with contextlib.suppress(torch.cuda.OutOfMemoryError):
            torch.empty(mebibytes(1 << 20), device="cuda")
