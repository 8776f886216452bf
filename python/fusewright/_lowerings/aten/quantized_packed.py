"""The ops of quantized layers that have primitives of their own: rotations and packed products."""

import torch

from fusewright._lowerings.expectations import expect
from fusewright._lowerings.registry import Result, lowers
from fusewright._lowerings.tensor import Tensor
from fusewright._torch.ops.packed_matmul import PACKED_MATMUL, PANEL
from fusewright._torch.ops.rotation import BLOCKS, ROTATE, factors


def _signed(x: Tensor, block: int) -> Tensor:
    diagonal = x.emitter.constant(factors(block)).broadcast_to([x.shape[-1] // block, block])
    return x * diagonal.flatten()


def _hadamard(x: Tensor, block: int) -> Tensor:
    return x.derived(x.builder.hadamard(x.value, block))


def _from_panels(panels: Tensor) -> Tensor:
    """[..., N / 16, L, 16] as [..., L, N]. The kernel reads through this view."""
    *batch, count, lines, _ = panels.shape
    return panels.move_axis(len(batch), len(batch) + 1).reshape([*batch, lines, count * PANEL])


@lowers(ROTATE)
def rotate(out: Result, x: Tensor, block: int, transposed: bool) -> Tensor:
    expect(out, not out.emitter.device.is_gpu, "there is no GPU kernel for it")
    expect(out, x.dtype == torch.float32 and block in BLOCKS, "it takes float32 blocks of 8 to 64")
    if transposed:
        return _signed(_hadamard(x, block), block)
    return _hadamard(_signed(x, block), block)


@lowers(PACKED_MATMUL)
def packed_matmul(
    out: Result, x: Tensor, words: Tensor, scales: Tensor, offsets: Tensor, rotates: bool
) -> Tensor:
    expect(out, not out.emitter.device.is_gpu, "there is no GPU kernel for it")
    if rotates:
        group = x.shape[-1] // scales.shape[-2]
        expect(out, isinstance(group, int), "the length of its groups must be fixed")
        assert isinstance(group, int)
        x = _signed(x, group)
    operands = [x, *map(_from_panels, (words, scales, offsets))]
    return x.derived(x.builder.packed_matmul([operand.value for operand in operands], rotates))
