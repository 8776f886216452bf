"""The ops of quantized layers that have primitives of their own: rotations and packed products."""

from collections.abc import Sequence

import torch

from fusewright._lowerings.expectations import expect
from fusewright._lowerings.registry import Result, lowers
from fusewright._lowerings.shapes import product
from fusewright._lowerings.tensor import Tensor, apply, minimum
from fusewright._native import INDEXED, size_max, size_min
from fusewright._torch.declined import Declined
from fusewright._torch.ops.packed_matmul import PACKED_MATMUL, PANEL
from fusewright._torch.ops.rotation import BLOCKS, ROTATE, factors, sylvester

_SHORTEST_TILE, _LONGEST_TILE = 8, 64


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


def _product(x: Tensor, weight: Sequence[Tensor], rotates: bool) -> Tensor:
    operands = [x, *map(_from_panels, weight)]
    return x.derived(x.builder.packed_matmul([operand.value for operand in operands], rotates))


def _routed_product(x: Tensor, weight: Sequence[Tensor], experts: Tensor, rotates: bool) -> Tensor:
    """As in MegaBlocks: the rows are sorted into *tiles*, each of which meets one expert.

    An expert's last tile is padded, so the length is chosen to give it about four tiles. While the
    experts have too few rows to fill even the shortest, each row is a tile of its own.
    """
    emitter, rows, count = x.emitter, x.shape[0], weight[0].shape[0]
    share = rows // (_SHORTEST_TILE * count)
    units = size_min(share, size_max(share // 4, 1))
    length = size_max(size_min(units * _SHORTEST_TILE, _LONGEST_TILE), 1)
    if length == 1:
        owners, tiles = experts, x.unsqueeze(1)
        return _product(tiles, [stack.take(0, owners) for stack in weight], rotates)
    most_tiles = (rows + count * (length - 1)) // length

    is_own = emitter.iota(count).unsqueeze(1).eq(experts).cast(torch.int64)  # [expert, row]
    needed = apply("div", is_own.reduce("sum", [1]).flatten() + (length - 1), length)
    ends = needed.scan("sum", 0)
    ranks = (is_own.scan("sum", 1) * is_own).reduce("sum", [0]).flatten() - 1
    slots = (ends - needed).take(0, experts) * length + ranks
    blank = emitter.full([most_tiles * length], 0, torch.int64)
    sources = blank.scatter(emitter.iota(rows), [slots], [INDEXED])
    passed = (ends <= emitter.iota(most_tiles).unsqueeze(1)).cast(torch.int64)
    owners = minimum(passed.reduce("sum", [1]).flatten(), count - 1)

    tiles = x.take(0, sources.reshape([most_tiles, length]))
    y = _product(tiles, [stack.take(0, owners) for stack in weight], rotates)
    return y.reshape([most_tiles * length, y.shape[-1]]).take(0, slots)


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
    x = _signed(x, group) if rotates else x
    if experts is None:
        return _product(x, (words, scales, offsets), rotates)
    return _routed_product(x, (words, scales, offsets), experts.cast(torch.int64), rotates)
