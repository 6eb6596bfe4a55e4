"""Calls empty_cache() after every step."""

import torch
from common import mlp, observe

model = mlp(1024, 4)
for _ in range(100):
    model(torch.randn(4096, 1024, device="cuda")).sum().backward()
    torch.cuda.empty_cache()
observe("trained")
