"""The ops of quantized layers that have primitives of their own: rotations and packed products."""

import torch

from fusewright._lowerings.expectations import expect
from fusewright._lowerings.registry import Result, lowers
from fusewright._lowerings.shapes import product
from fusewright._lowerings.tensor import Tensor
from fusewright._torch.declined import Declined
from fusewright._torch.ops.packed_matmul import PACKED_MATMUL, PANEL
from fusewright._torch.ops.rotation import BLOCKS, ROTATE, factors, sylvester


def _signed(x: Tensor, block: int) -> Tensor:
    diagonal = x.emitter.constant(factors(block)).broadcast_to([x.shape[-1] // block, block])
    return x * diagonal.flatten()


def _hadamard(x: Tensor, block: int) -> Tensor:
    if not x.emitter.device.is_gpu:
        return x.derived(x.builder.hadamard(x.value, block))
    # A GPU has no kernel for the butterflies.
    blocks = x.reshape([product(x.shape) // block, block])
    return (blocks @ x.emitter.constant(sylvester(block))).reshape(x.shape)


def _from_panels(panels: Tensor) -> Tensor:
    """[..., N / 16, L, 16] as [..., L, N]. The kernel reads through this view."""
    *batch, count, lines, _ = panels.shape
    return panels.move_axis(len(batch), len(batch) + 1).reshape([*batch, lines, count * PANEL])


@lowers(ROTATE)
def rotate(out: Result, x: Tensor, block: int, transposed: bool) -> Tensor:
    expect(out, x.dtype == torch.float32 and block in BLOCKS, "it takes float32 blocks of 8 to 64")
    if transposed:
        return _signed(_hadamard(x, block), block)
    return _hadamard(_signed(x, block), block)


@lowers(PACKED_MATMUL)
def packed_matmul(
    out: Result,
    x: Tensor,
    words: Tensor,
    scales: Tensor,
    offsets: Tensor,
    experts: Tensor | None,
    rotates: bool,
) -> Tensor:
    expect(out, not out.emitter.device.is_gpu, "there is no GPU kernel for it")
    group = x.shape[-1] // scales.shape[-2]
    if not isinstance(group, int):
        raise Declined("the length of its groups must be fixed")
    operands = [_signed(x, group) if rotates else x, *map(_from_panels, (words, scales, offsets))]
    if experts is not None:  # the look-up is their range check
        operands.append(x.emitter.iota(words.shape[0]).take(0, experts))
    return x.derived(x.builder.packed_matmul([operand.value for operand in operands], rotates))
