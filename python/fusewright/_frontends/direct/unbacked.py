"""Ops whose own tracing would ask about sizes, restated so that it need not."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_or

from fusewright._lowerings.registry import aten

_LONG = 1 << 20  # beyond the constants in a slice


def _attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None = None,
    dropout: float = 0.0,
    causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """Picks the back end that eager would, without its exception for sequences of length 0."""
    torch._check(
        q.dtype == k.dtype == v.dtype and q.is_floating_point(),
        lambda: f"expected one floating dtype, but got {q.dtype}, {k.dtype} and {v.dtype}",
    )
    if mask is not None:
        torch._check(
            mask.dtype in (torch.bool, torch.float32, q.dtype),
            lambda: f"the mask is {mask.dtype}, expected torch.bool, torch.float32 or {q.dtype}",
        )
        if mask.dtype == torch.bool:
            mask = torch.where(mask, q.new_zeros(()), -math.inf)
    if dropout or not _suits_the_kernel(q, k, v, enable_gqa):
        written_out = aten._scaled_dot_product_attention_math.default
        results = written_out(q, k, v, mask, dropout, causal, scale=scale, enable_gqa=enable_gqa)
    else:
        torch._check(k.shape[2] == v.shape[2], lambda: "expected as many values as keys")
        if mask is not None:
            scores = (*q.shape[:3], k.shape[2])
            for have, want in zip(mask.shape[::-1], scores[::-1], strict=False):
                if not _is(have, 1):
                    torch._check(have == want, lambda: "the mask does not fit the scores")
            mask = mask[(None,) * (4 - mask.dim())]
        fused = aten._scaled_dot_product_flash_attention_for_cpu.default
        results = fused(q, k, v, 0.0, causal, attn_mask=mask, scale=scale)
    result: Tensor = results[0]
    return result


def _suits_the_kernel(q: Tensor, k: Tensor, v: Tensor, grouped: bool) -> bool:
    if not q.dim() == k.dim() == v.dim() == 4:
        return False
    heads = _is(q.shape[1] % k.shape[1], 0) if grouped else _is(q.shape[1], k.shape[1])
    alike = all(_is(x.shape[axis], q.shape[axis]) for x in (k, v) for axis in (0, 3))
    rows_are_dense = all(_is(x.stride(3), 1) for x in (q, k, v))
    return heads and _is(k.shape[1], v.shape[1]) and alike and rows_are_dense


def _unbind(x: Tensor, dim: int = 0) -> list[Tensor]:
    """A write to one of the op's own results would ask for the value of every size."""
    return [x.select(dim, i) for i in range(x.size(dim))]


RESTATED: dict[object, Callable[..., Any]] = {
    aten.scaled_dot_product_attention.default: _attention,
    aten.unbind.int: _unbind,
}


def stretch_single_elements(operands: Sequence[Any]) -> list[Any]:
    """Broadcast the likes of `x[:, :1]`, whose length is not quite 1: it is 0 if `x` is empty.

    PyTorch would demand that it be as long as the other operands. So would `expand`.
    """
    shapes = [x.shape for x in operands if isinstance(x, Tensor)]

    def stretched(x: Tensor) -> Tensor:
        for axis, have in enumerate(x.shape, -x.dim()):
            if isinstance(have, torch.SymInt) and _tends_to_one(have):
                lengths = (shape[axis] for shape in shapes if len(shape) >= -axis)
                if (want := next((n for n in lengths if not _tends_to_one(n)), None)) is not None:
                    torch._check(sym_or(have == 1, have == want))
                    x = x.index_select(axis, torch.arange(want).clamp(max=have - 1))
        return x

    return [stretched(x) if isinstance(x, Tensor) else x for x in operands]


def _tends_to_one(size: int | torch.SymInt) -> bool:
    if isinstance(size, int):
        return size == 1
    formula = size.node.expr
    return bool(formula.xreplace(dict.fromkeys(formula.free_symbols, _LONG)) == 1)


def _is(a: Any, b: Any) -> bool:
    return statically_known_true(a == b)
