"""What each of two gloo ranks runs for test_distributed.py. It writes each case's outcome."""

import copy
import json
import sys
import time
import traceback
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as collectives
import torch.nn.functional as F
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn.parallel import DistributedDataParallel

import fusewright as fw

RANKS = 2
HEAD = 8


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(32)
        self.q, self.k, self.v, self.out = (nn.Linear(32, 32) for _ in range(4))

    def forward(self, x):
        normal = self.norm(x)
        heads = [
            f(normal).unflatten(2, (-1, HEAD)).transpose(1, 2) for f in (self.q, self.k, self.v)
        ]
        mixed = F.scaled_dot_product_attention(*heads, is_causal=True)
        return x + F.gelu(self.out(mixed.transpose(1, 2).flatten(2)))


class Network(nn.Module):
    """Each of its wide weights fills the smallest bucket that DDP's graphs can be split for."""

    def __init__(self):
        super().__init__()
        self.block = Block()
        self.up, self.down = nn.Linear(32, 8192, bias=False), nn.Linear(8192, 32, bias=False)

    def forward(self, x):
        return self.down(self.up(self.block(x)).tanh())


def compiled(fn, **how):
    return torch.compile(fn, backend="fusewright", options={"fallback": False}, **how)


def whole(x):
    return x.full_tensor() if isinstance(x, DTensor) else x


def assert_trains_like_one_process(distribute, *, splits_the_batch, lengths=(5, 5, 5)):
    """Returns the number of graphs compiled."""
    reference = Network()
    model = copy.deepcopy(reference)
    distributed = distribute(model)
    optimizers = [
        torch.optim.SGD(m.parameters(), lr=0.05, momentum=0.9) for m in (reference, model)
    ]
    before = fw.stats().compiles
    for batch in (torch.randn(4, length, 32) for length in lengths):
        own = batch.chunk(RANKS)[dist.get_rank()] if splits_the_batch else batch
        reference(batch).square().mean().backward()
        distributed(own).square().mean().backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
    torch.testing.assert_close(list(map(whole, model.parameters())), list(reference.parameters()))
    return fw.stats().compiles - before


def ddp_with_a_hook():
    buckets = []

    def hook(group, bucket):
        buckets.append(bucket.index())
        return default_hooks.allreduce_hook(group, bucket)

    def distribute(model):
        ddp = DistributedDataParallel(model, bucket_cap_mb=1)
        ddp.register_comm_hook(None, hook)
        return compiled(ddp, dynamic=True)

    compiles = assert_trains_like_one_process(distribute, splits_the_batch=True, lengths=(5, 7, 3))
    assert compiles > 2, "the graph was not split at the buckets"
    assert max(buckets) > 0


def fsdp():
    def distribute(model):
        mesh = init_device_mesh("cpu", (RANKS,))
        model.block.forward = compiled(model.block.forward, fullgraph=True)
        fully_shard(model.block, mesh=mesh)
        return fully_shard(model, mesh=mesh)

    assert assert_trains_like_one_process(distribute, splits_the_batch=True) == 2


def tensor_parallel():
    def distribute(model):
        mesh = init_device_mesh("cpu", (RANKS,))
        plan = {f"block.{name}": ColwiseParallel() for name in "qkv"}
        parallelize_module(model, mesh, plan | {"block.out": RowwiseParallel()})
        return compiled(model, fullgraph=True)

    assert assert_trains_like_one_process(distribute, splits_the_batch=False) == 2


def each_collective():
    def fn(x):
        group = dist.group.WORLD
        total = x * 2
        dist.all_reduce(total)
        results = [
            total,
            collectives.all_gather_tensor(x + 1, 1, group),
            collectives.reduce_scatter_tensor(x * x, "sum", 0, group),
            collectives.all_to_all_single(x - 1, None, None, group),
            collectives.broadcast(x, 1, group),
            *collectives.all_reduce_coalesced([x * 3, x[0]], "max", group),
        ]
        return [result * 5 for result in results]

    run, before = compiled(fn, fullgraph=True, dynamic=True), fw.stats().compiles
    for shape in ((4, 3), (6, 5)):
        x = torch.randn(RANKS, *shape)[dist.get_rank()].clone()
        torch.testing.assert_close(run(x), fn(x))
    assert fw.stats().compiles == before + 1


def operands_outlive_their_collective():
    """One rank is late, so the other's collective is still in flight while its kernels run."""
    ops, group = torch.ops._c10d_functional, dist.group.WORLD.group_name

    def fn(x, places):
        doubled = x * 2
        pending = [ops.all_gather_into_tensor(y, RANKS, group) for y in (x.clone(), doubled)]
        x.add_(1)
        changed = ops.all_reduce(doubled.index_fill(0, places, 7), "sum", group)
        return [ops.wait_tensor(y) + 1 for y in (changed, *pending)]

    run = compiled(fn, fullgraph=True)
    for _ in range(2):
        x, places = torch.randn(RANKS, 5000)[dist.get_rank()], torch.arange(0, 5000, 3)
        ours, eagers = x.clone(), x.clone()
        expected = fn(eagers, places)
        time.sleep(0.2 * dist.get_rank())
        torch.testing.assert_close((run(ours, places), ours), (expected, eagers))


CASES = [ddp_with_a_hook, fsdp, tensor_parallel, each_collective, operands_outlive_their_collective]


def main(folder, rank):
    dist.init_process_group(
        "gloo", f"file://{folder}/store", timedelta(seconds=120), world_size=RANKS, rank=rank
    )
    outcomes = {}
    for case in CASES:
        torch.compiler.reset()
        torch.manual_seed(0)
        try:
            case()
            outcomes[case.__name__] = "passed"
        except Exception:
            outcomes[case.__name__] = traceback.format_exc()
    (folder / f"{rank}.json").write_text(json.dumps(outcomes))
    dist.destroy_process_group()


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
