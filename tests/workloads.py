"""Made-up jobs, as traces. They share nothing with the recorded ones in data/traces.

Run as a script, it prints one: workloads.py NAME [SEED].
"""

import random
import sys

MIB = 1 << 20


class Job:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.lines = []

    def alloc(self, size):
        block = len(self.lines) + 1
        self.lines.append(f"a {block} {max(int(size), 1)}")
        return block

    def free(self, *blocks):
        self.lines += [f"f {block}" for block in blocks]

    def train(self, weights, steps, activations):
        """Adam on layers with these weights. activations() gives each layer's sizes for a step."""
        for size in weights:
            self.alloc(size)
        for step in range(steps):
            saved = []
            for sizes in activations():
                scratch = self.alloc(max(sizes))
                saved.append((max(sizes), [self.alloc(size) for size in sizes]))
                self.free(scratch)
            gradients, flowing = [], self.alloc(4)
            for weight, (size, blocks) in zip(weights[::-1], saved[::-1], strict=True):
                previous, flowing = flowing, self.alloc(size)
                gradients.append(self.alloc(weight))
                self.free(previous, *blocks[::-1])
            for size in weights:
                if not step:
                    self.alloc(size), self.alloc(size)
                self.free(self.alloc(size))
            self.free(flowing, *gradients)
            self.alloc(4)  # the loss, kept for a log
            self.lines.append("s")


def encoder(job):
    """A transformer on batches of varying length."""
    width, heads, batch, layers = 1280, 20, 12, 18

    def activations():
        length = job.random.randint(160, 640)
        row, scores = 4 * batch * length * width, 4 * batch * heads * length * length
        attention = [8 * batch * length, row, 3 * row, scores, scores / 4, row]
        return [attention, [8 * batch * length, row, 4 * row, 4 * row, row / 4]] * layers

    job.train([16 * width * width, 32 * width * width] * layers, 30, activations)


def convnet(job):
    """A residual network on images of varying size."""
    stages = [(96, 4)] * 6 + [(192, 8)] * 8 + [(384, 16)] * 24 + [(768, 32)] * 10

    def activations():
        height, width = (32 * job.random.randint(18, 34) for _ in range(2))
        maps = [(c, 4 * 14 * c * (height // s) * (width // s)) for c, s in stages]
        return [[size, 4 * channels, 4 * channels, size, size / 4] for channels, size in maps]

    job.train([36 * channels * channels for channels, _ in stages], 30, activations)


def server(job):
    """Inference: requests of unlike lengths come and go, each with a cache for every layer."""
    layers, token_bytes = 24, 20480
    for _ in range(layers * 4):
        job.alloc(90 * MIB)
    running = []
    for _ in range(300):
        if len(running) == 16:
            job.free(*running.pop(job.random.randrange(len(running))))
        size = token_bytes * min(int(job.random.lognormvariate(6, 0.9)), 4096)
        running.append([])
        for _ in range(layers):
            scratch = [job.alloc(size * share) for share in (0.001, 0.5, 2, 0.5)]
            running[-1].append(job.alloc(size))
            job.free(*scratch)
        job.lines.append("s")


def churn(job):
    """No pattern at all: sizes from 256 bytes to 256 MiB, freed in random order."""
    live = []
    for _ in range(12000):
        if len(live) == 800:
            job.free(live.pop(job.random.randrange(len(live))))
        live.append(job.alloc(2 ** job.random.uniform(8, 28)))


WORKLOADS = {make.__name__: make for make in (encoder, convnet, server, churn)}


def trace(name, seed=1):
    job = Job(seed)
    WORKLOADS[name](job)
    return "\n".join(job.lines) + "\n"


if __name__ == "__main__":
    sys.stdout.write(trace(sys.argv[1], *map(int, sys.argv[2:])))
