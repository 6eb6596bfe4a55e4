"""One small transformer, used in the ways that people use them. Only the last way leaks."""

import random
import threading

import torch
from common import observe
from torch import nn
from torch.utils.checkpoint import checkpoint

WIDTH = 256


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.query, self.key = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH)
        self.mix = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, WIDTH), nn.GELU())

    def forward(self, x, past=None):
        keys = self.key(x) if past is None else torch.cat([past, self.key(x)], 1)
        attended = (self.query(x) @ keys.transpose(1, 2)).softmax(-1) @ keys
        return x + self.mix(attended), keys


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList(Block() for _ in range(8))

    def forward(self, x, cache=None, checkpointed=False):
        new_cache = []
        for block, past in zip(self.blocks, cache or [None] * len(self.blocks)):
            x, keys = checkpoint(block, x, use_reentrant=False) if checkpointed else block(x, past)
            new_cache.append(keys)
        return x, new_cache


def batch():
    return torch.randn(random.randrange(1, 8), random.randrange(8, 128), WIDTH).cuda()


def train():
    for step in range(12):
        output, _ = model(batch(), checkpointed=step >= 6)
        output.sum().backward()
        optimizer.step()
        if step in (0, 11):
            observe(f"steady-train{step}")
        optimizer.zero_grad()


@torch.no_grad()
def generate(tokens):
    output, cache = model(batch())
    for _ in range(tokens):
        output, cache = model(output[:, -1:], cache)
    observe(f"steady-generate{tokens}")


@torch.no_grad()
def serve():
    # More tensors than the later leak will add, which must not hide it.
    prompts = [torch.randn(8, WIDTH).cuda() for _ in range(300)]
    for inputs in torch.utils.data.DataLoader(torch.randn(32, 8, WIDTH), 4, num_workers=2):
        model(inputs.cuda() + random.choice(prompts))
    threads = [threading.Thread(target=model, args=[batch()]) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    inputs, graph = batch(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        model(inputs)
    graph.replay()
    observe("steady-serve")


def accumulate_and_leak():
    kept = []
    for step in range(40):
        output, _ = model(torch.randn(4, 256, WIDTH).cuda())
        output.sum().backward()
        kept.append(output.detach())
        if step % 4 == 3:
            optimizer.step()
            optimizer.zero_grad()
    observe("leaking")


random.seed(1)
model = Model().cuda()
optimizer = torch.optim.AdamW(model.parameters(), foreach=False)
train()
generate(30)
generate(70)
serve()
accumulate_and_leak()
