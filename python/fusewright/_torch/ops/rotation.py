"""A randomized Hadamard rotation of blocks of the last axis, which spreads out outliers.

With H for Sylvester's matrix and S for a diagonal of signs, a block x becomes x S H / block. The
inverse of that matrix is `block` times its transpose, and so for any input and weight

    x @ w.T == rotate(x) @ (block * rotate(w)).T

Stored weights depend on this definition, so it must never change.
"""

from typing import Any

import torch
from torch import Tensor

BLOCKS = (64, 32, 16, 8)


def factors(block: int) -> Tensor:
    """The diagonal of S / block.

    The signs are the Rudin-Shapiro sequence, whose Hadamard transform is as flat as any can be. So
    a block with a large mean, as after a ReLU, does not turn into one large element.
    """
    signs = [(-1) ** (i & i >> 1).bit_count() for i in range(block)]
    return torch.tensor(signs, dtype=torch.float32, device="cpu") / block


def sylvester(block: int) -> Tensor:
    rows = [[(-1) ** (i & j).bit_count() for j in range(block)] for i in range(block)]
    return torch.tensor(rows, dtype=torch.float32, device="cpu")


def _hadamard(blocks: Tensor) -> Tensor:
    """The compiled kernel adds in this order too, so both give the same bits."""
    count, block = blocks.shape
    x = blocks.t().contiguous()
    for distance in (1 << level for level in range(block.bit_length() - 1)):
        a, b = x.view(block // distance // 2, 2, distance * count).unbind(1)
        x = torch.stack([a + b, a - b], 1)
    return x.view(block, count).t()


@torch.library.custom_op("fusewright::_rotate", mutates_args=())
def _rotate(x: Tensor, block: int, transposed: bool) -> Tensor:
    blocks, diagonal = x.reshape(-1, block), factors(block).to(x.device)
    blocks = _hadamard(blocks) * diagonal if transposed else _hadamard(blocks * diagonal)
    return blocks.contiguous().view(x.shape)


def _keep_options(ctx: Any, inputs: tuple[Tensor, int, bool], output: Tensor) -> None:
    _, ctx.block, ctx.transposed = inputs


def _gradient(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
    return ROTATE(grad, ctx.block, not ctx.transposed), None, None


_rotate.register_fake(lambda x, block, transposed: x.new_empty(x.shape))
_rotate.register_autograd(_gradient, setup_context=_keep_options)
ROTATE = torch.ops.fusewright._rotate.default


def rotate_input(x: Tensor, block: int) -> Tensor:
    rotated: Tensor = ROTATE(x, block, False)
    return rotated


def rotate_weight(w: Tensor, block: int) -> Tensor:
    return rotate_input(w, block) * block


def unrotate_weight(w: Tensor, block: int) -> Tensor:
    restored: Tensor = ROTATE(w, block, True)
    return restored
