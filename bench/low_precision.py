"""Matmuls on 8-bit operands, and their goals."""

from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F

import fusewright as fw
from bench.workloads import Program

E4M3, E8M0 = torch.float8_e4m3fn, torch.float8_e8m0fnu


@dataclass(frozen=True)
class QuantizedBatch:
    """`transpose_quant_batchmatmul`, which every engine sees as the same plain formula."""

    name: str
    mx: bool
    packed: bool = False
    dynamic: bool = False
    m: int = 32
    b: int = 32
    k: int = 512
    n: int = 128
    speed_goal: float | None = 3
    peak_goal: float | None = 0.65

    @property
    def flop(self) -> int:
        return 2 * self.m * self.b * self.k * self.n

    def build(self) -> Program:
        m, b, k, n = self.m, self.b, self.k, self.n
        x1, x2 = (torch.randint(-5, 5, shape).to(E4M3) for shape in ((m, b, k), (b, k, n)))
        if self.mx:
            shapes = (m, b, k // 64, 2), (b, k // 64, n, 2)
            scales = [torch.full(shape, 2.0).to(E8M0) for shape in shapes]
        else:
            scales = [torch.randint(-3, 3, (size,)).float() for size in (m, n)]

        def product(x1, x2, s1, s2):
            op = fw.ops.transpose_quant_batchmatmul
            return op(x1, x2, torch.float16, x1_scale=s1, x2_scale=s2)

        return product, (x1, fw.ops.pack_weight(x2) if self.packed else x2, *scales)


@dataclass(frozen=True)
class OneRow:
    """One token through a linear layer whose weight is far larger than the cache."""

    name: str
    dtype: torch.dtype
    block: tuple[int, int] | None = None
    dynamic: bool = False
    k: int = 4096
    n: int = 65536
    goal: float = 0.7

    @property
    def weight_bytes(self) -> int:
        """Without the scales, which count against us."""
        return self.k * self.n

    def build(self) -> Program:
        x, codes = torch.randn(1, self.k), (torch.randn(256, self.k) * 20).to(self.dtype)
        w = codes.repeat(self.n // len(codes), 1)
        if self.block is None:
            return lambda x, w, s: F.linear(x, w.float()) * s, (x, w, torch.rand(self.n))
        rows, columns = self.block
        scale = torch.rand(self.n // rows, self.k // columns) + 0.5

        def by_block(x, w, s):
            blocks = w.float().view(len(s), rows, -1, columns) * s.float()[:, None, :, None]
            return F.linear(x, blocks.view(w.shape))

        return by_block, (x, w, scale.to(E8M0) if rows == 1 else scale)


QUANTIZED_BATCHES = [
    replace(w, name=w.name + "-packed" * packed, packed=packed)
    for w in (
        QuantizedBatch("quant-rows", mx=False),
        QuantizedBatch("quant-mx", mx=True),
        QuantizedBatch(
            "quant-wide", True, m=2, b=2, k=2048, n=2048, speed_goal=None, peak_goal=None
        ),
    )
    for packed in (False, True)
]

ONE_ROWS = [
    OneRow("row-int8", torch.int8),
    OneRow("row-e5m2", torch.float8_e5m2),
    OneRow("row-e4m3", E4M3),
    OneRow("row-e4m3-blocks", E4M3, (128, 128)),
    OneRow("row-mxfp8", E4M3, (1, 32)),
]
