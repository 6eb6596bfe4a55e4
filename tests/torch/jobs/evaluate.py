"""Trains a little, then evaluates without no_grad and keeps the outputs."""

import sys

import torch
from common import mlp

rows = int(sys.argv[1])
model = mlp(1024, 4)
batch = torch.randn(rows, 1024, device="cuda")
for _ in range(10):
    model.zero_grad()
    model(batch).sum().backward()

outputs = []
while True:
    outputs.append(model(batch))  # evaluate
