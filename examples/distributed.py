"""Trains a small classifier on several processes, with the model and the optimizer compiled.

torchrun --nproc-per-node 2 examples/distributed.py
"""

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.nn.parallel import DistributedDataParallel

import fusewright as fw

FEATURES, CLASSES, STEPS = 32, 4, 100


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.hidden, self.head = nn.Linear(FEATURES, 128), nn.Linear(128, CLASSES)

    def forward(self, x, labels):
        return F.cross_entropy(self.head(F.gelu(self.hidden(x))), labels)


def main():
    dist.init_process_group("gloo")
    torch.manual_seed(dist.get_rank())  # each rank has its own data; DDP shares rank 0's weights

    model = torch.compile(DistributedDataParallel(Classifier()), backend="fusewright")
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
    update = torch.compile(optimizer.step, backend="fusewright")

    for step in range(STEPS + 1):
        x = torch.randn(64, FEATURES)
        loss = model(x, x[:, :CLASSES].argmax(1))
        loss.backward()
        update()
        optimizer.zero_grad()
        if dist.get_rank() == 0 and step % 20 == 0:
            print(f"step {step:3}: loss {loss.item():.3f}")

    if dist.get_rank() == 0:
        print(f"{fw.stats().compiles} graphs compiled, {fw.stats().fallbacks} fallbacks")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
