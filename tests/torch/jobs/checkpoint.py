"""Recomputes, on the backward thread, layers that have no line of the user's."""

import torch
from torch.utils.checkpoint import checkpoint

for mib, reentrant in ((4, False), (16, True)):
    x = torch.empty(mib << 18, device="cuda", requires_grad=True)
    layers = torch.nn.Sequential(torch.nn.Tanh(), torch.nn.Sigmoid())
    loss = checkpoint(layers, x, use_reentrant=reentrant).sum()
    loss.backward()  # pass
