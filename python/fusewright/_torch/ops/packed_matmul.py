"""A product with a weight of packed codes, whose inputs are rounded to int8 group by group.

The weight's operands are in the order that the kernel reads them, in *panels* of 16 outputs:

    x         float32 [M, K]
    words     int32   [N / 16, K / 32 * bits, 16]    see src/graph/packed_codes.h
    scales    float32 [N / 16, groups, 16]           an element is code * scale - offset
    offsets   float32 [N / 16, groups, 16]

With `experts` [M], those three have a first axis more, and each row of x meets its expert's matrix.
"""

import functools
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from fusewright._torch.ops.rotation import rotate_input, unrotate_weight
from fusewright._torch.private import without_autocast

PANEL = 16
CHUNK = 32  # codes that fill a whole number of words
# For each width of codes, the widths of its bit fields, from the lowest. Each has words of its own.
FIELDS = {4: (4,), 5: (4, 1), 6: (4, 2), 8: (8,)}
_DECODED = 2**20  # elements at a time. A large model's head in float32 would take gigabytes.


def to_panels(rows: Tensor) -> Tensor:
    """[..., N, L] as [..., N / 16, L, 16]. Rows of zeros fill the last panel."""
    if missing := -rows.shape[-2] % PANEL:
        rows = F.pad(rows, (0, 0, 0, missing))
    return torch.unflatten(rows, -2, (-1, PANEL)).mT.contiguous()


def from_panels(panels: Tensor) -> Tensor:
    return panels.mT.flatten(-3, -2)


def pack(codes: Tensor, bits: int) -> Tensor:
    """uint8 codes [..., K] as int32 words [..., K / 32 * bits]."""
    chunks = torch.unflatten(codes, -1, (-1, CHUNK))
    fields, position = [], 0
    for width in FIELDS[bits]:
        quads = torch.unflatten(chunks, -1, (width, 8 // width, 4)).unbind(-2)
        field = torch.zeros_like(quads[0])
        for number, quad in enumerate(quads):
            field |= (quad >> position & (1 << width) - 1) << number * width
        fields.append(field)
        position += width
    return torch.cat(fields, -2).flatten(-3).view(torch.int32)


def unpack(words: Tensor, bits: int) -> Tensor:
    """The inverse of `pack`, in int32, by ops that fuse into whatever reads the codes."""
    chunks = torch.unflatten(words, -1, (-1, bits))
    bytes_at = torch.arange(0, 32, 8, dtype=torch.int32, device=words.device)
    codes, position = None, 0
    for width in FIELDS[bits]:
        quads_at = torch.arange(0, 8, width, dtype=torch.int32, device=words.device)
        own = chunks[..., position : position + width, None, None]
        field = (own >> quads_at[:, None] + bytes_at & (1 << width) - 1).flatten(-4)
        codes = field if codes is None else codes | field << position
        position += width
    assert codes is not None
    return codes


def decode(words: Tensor, scales: Tensor, offsets: Tensor, bits: int) -> Tensor:
    """The float32 values of rows that are not in panels."""
    groups = torch.unflatten(unpack(words, bits), -1, (scales.shape[-1], -1))
    return (groups * scales[..., None] - offsets[..., None]).flatten(-2)


def _times(
    x: Tensor, weight: Sequence[Tensor], experts: Tensor | None, depth: int, *, transposed: bool
) -> Tensor:
    """Rows times the decoded matrix, or its transpose. An idle expert is not decoded."""
    if experts is None:
        bits, panels = weight[0].shape[1] * CHUNK // depth, max(_DECODED // (PANEL * depth), 1)
        parts = zip(*(torch.split(each, panels) for each in weight), strict=True)
        blocks = (decode(from_panels(w), from_panels(s), from_panels(o), bits) for w, s, o in parts)
        with without_autocast():
            if transposed:  # small results kept for a `cat` would pin every block's memory
                result = x.new_empty(*x.shape[:-1], len(weight[0]) * PANEL)
                for part, block in zip(result.split(panels * PANEL, -1), blocks, strict=True):
                    part.copy_(x @ block.t())
                return result
            columns = torch.split(x, panels * PANEL, -1)
            return functools.reduce(torch.add, map(torch.matmul, columns, blocks))
    result = x.new_empty(len(x), weight[0].shape[1] * PANEL if transposed else depth)
    for expert in experts.unique():
        own, rows = [stack[expert] for stack in weight], experts == expert
        result[rows] = _times(x[rows], own, None, depth, transposed=transposed)
    return result


@torch.library.custom_op("fusewright::_packed_matmul", mutates_args=())
def _product(
    x: Tensor, words: Tensor, scales: Tensor, offsets: Tensor, experts: Tensor | None, rotates: bool
) -> Tensor:
    group = x.shape[-1] // scales.shape[-2]
    groups = torch.unflatten(rotate_input(x, group) if rotates else x, -1, (-1, group))
    steps = (groups.abs().amax(-1, keepdim=True) / 127).clamp(min=torch.finfo(torch.float32).tiny)
    rounded = ((groups / steps).round() * steps).flatten(-2)
    return _times(rounded, (words, scales, offsets), experts, x.shape[-1], transposed=True)


@_product.register_fake
def _type(x: Tensor, words: Tensor, *others: object) -> Tensor:
    return x.new_empty(x.shape[0], words.shape[-3] * PANEL)


@torch.library.custom_op("fusewright::_packed_matmul_backward", mutates_args=())
def _backward(
    grad: Tensor, words: Tensor, scales: Tensor, offsets: Tensor, experts: Tensor | None, depth: int
) -> Tensor:
    return _times(grad, (words, scales, offsets), experts, depth, transposed=False)


def _keep_weight(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, *weight, ctx.rotates = inputs
    ctx.depth = x.shape[-1]
    ctx.save_for_backward(*weight)


def _gradient(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    """The straight-through estimate, which ignores that the input was rounded."""
    *weight, experts = ctx.saved_tensors
    if experts is None:
        for_x = _times(grad, weight, None, ctx.depth, transposed=False)
    else:  # which experts are busy depends on data, so that cannot be traced
        for_x = _backward(grad, *weight, experts, ctx.depth)
    if ctx.rotates:
        for_x = unrotate_weight(for_x, ctx.depth // weight[1].shape[-2])
    return for_x, None, None, None, None, None


_backward.register_fake(lambda grad, *others: grad.new_empty(grad.shape[0], others[-1]))
_product.register_autograd(_gradient, setup_context=_keep_weight)
PACKED_MATMUL = torch.ops.fusewright._packed_matmul.default
