"""A model with several methods. tests/files/version-2.fw is of it, so it must not change."""

import torch

import fusewright as fw

ROWS = fw.Tensor([fw.Dim("rows", min=1, max=50), 32], torch.float32)
ASSETS = {"empty": b"", "words": b"one\0two\xff"}


class Ledger(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.arange(1024.0).sin().view(32, 32))
        self.register_buffer("total", torch.zeros(32))

    def add(self, x: ROWS):
        y = x @ self.weight
        self.total += y.sum(0)
        return y

    def balance(self, x: ROWS):
        return x @ self.weight + self.total


def save(path, targets):
    model = Ledger()
    entries = {"add": fw.compile(model.add), "balance": fw.compile(model.balance)}
    fw.save(entries, path, targets=targets, metadata={"b": "2", "a": "1"}, assets=ASSETS)
