"""Makes gradients in three backward passes, each begun in its own way."""

import torch


class Custom(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x + 1

    @staticmethod
    def backward(ctx, gradient):
        return torch.zeros(3 << 20, device="cuda")  # custom


def leaf(size):
    return torch.empty(size << 20, device="cuda", requires_grad=True)


first, second, third = leaf(1), leaf(2), leaf(3)
(first * 2).sum().backward()  # implicit
output = second.exp()
output.backward(torch.empty_like(output))
Custom.apply(third).sum().backward()
