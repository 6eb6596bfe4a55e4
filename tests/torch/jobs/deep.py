"""A model whose first forward pass does not fit: its memory grows layer by layer, as a leak's would
step by step."""

import torch
from common import mlp

model = mlp(1024, 60)
model(torch.randn(8192, 1024, device="cuda"))  # forward
