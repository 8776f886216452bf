"""Checks the arguments of `transpose_quant_batchmatmul`."""

from collections.abc import Sequence
from typing import NamedTuple, NoReturn

import torch
from torch import Tensor

from fusewright._base.errors import InvalidInputError

MX_BLOCK = 32

_FP8 = torch.float8_e5m2, torch.float8_e4m3fn
_FLOATS = torch.float16, torch.bfloat16, torch.float32
_MX_SCALES = torch.float8_e8m0fnu, torch.uint8


class Sizes(NamedTuple):
    b: int
    m: int
    k: int
    n: int


def _reject(name: str, accepted: object, got: object) -> NoReturn:
    raise InvalidInputError(f"{name} should be {accepted}, got {got}".replace("torch.", ""))


def _tensor(name: str, x: Tensor | None, dtypes: Sequence[torch.dtype], shape: list[int]) -> None:
    if x is not None and x.dtype not in dtypes:
        _reject(f"{name}'s type", " or ".join(map(str, dtypes)), x.dtype)
    if x is not None and list(x.shape) != shape:
        _reject(f"{name}'s shape", shape, list(x.shape))


def _permutation(name: str, order: Sequence[int], usual: list[int]) -> None:
    if sorted(order) != [0, 1, 2]:
        _reject(name, f"{usual} or another permutation of [0, 1, 2]", list(order))


def _format(name: str, x: Tensor, declared: str | None) -> str:
    dtype = str(x.dtype).removeprefix("torch.")
    if declared not in (None, "hifloat8", dtype):
        _reject(f"{name}_dtype", "None or 'hifloat8'", repr(declared))
    if declared == "hifloat8" and x.dtype != torch.uint8:
        _reject(f"{name}'s type", "uint8 for hifloat8", dtype)
    if declared != "hifloat8" and x.dtype not in (*_FP8, torch.int8):
        hint = f" without {name}_dtype='hifloat8'" if x.dtype == torch.uint8 else ""
        raise InvalidInputError(
            f"{name}'s type supported for float8_e5m2 or float8_e4m3fn, int8 or hifloat8, "
            f"got {dtype}{hint}"
        )
    return "float8_e5m2 or float8_e4m3fn" if x.dtype in _FP8 else declared or dtype


def operand_types(x1: Tensor, x2: Tensor, x1_dtype: str | None, x2_dtype: str | None) -> None:
    first, second = _format("x1", x1, x1_dtype), _format("x2", x2, x2_dtype)
    if first != second:
        _reject("x2's type", f"{first}, like x1's", x2_dtype or x2.dtype)


def matrices(
    name: str, x: Tensor, order_name: str, order: Sequence[int], usual: list[int]
) -> list[int]:
    """Returns the permuted shape."""
    if x.dim() != 3:
        _reject(name, "3-dimensional", f"the shape {list(x.shape)}")
    _permutation(order_name, order, usual)
    return [x.shape[axis] for axis in order]


def sizes(x1: Tensor, x2: Tensor, perm_x1: Sequence[int], perm_x2: Sequence[int]) -> Sizes:
    b, m, k = matrices("x1", x1, "perm_x1", perm_x1, [1, 0, 2])
    *shared, n = matrices("x2", x2, "perm_x2", perm_x2, [0, 1, 2])
    if shared != [b, k]:
        _reject("x2.permute(perm_x2)", f"[B, K, N] with x1's B = {b} and K = {k}", [*shared, n])
    return Sizes(b, m, k, n)


def scales(
    sizes: Sizes,
    x1_scale: Tensor | None,
    x2_scale: Tensor | None,
    group_sizes: Sequence[int] | None,
    perm_x1: Sequence[int],
    perm_x2: Sequence[int],
) -> bool:
    """Returns whether they are MX scales."""
    b, m, k, n = sizes
    groups = list(group_sizes or [0, 0, 0])
    if not any(x is not None and x.dtype in _MX_SCALES for x in (x1_scale, x2_scale)):
        _tensor("x1_scale", x1_scale, [torch.float32], [m])
        _tensor("x2_scale", x2_scale, [torch.float32], [n])
        if groups != [0, 0, 0]:
            _reject("group_sizes", "None or [0, 0, 0] unless the scales are float8_e8m0fnu", groups)
        return False

    if len(groups) != 3 or {*groups[:2]} - {0, 1} or groups[2] not in (0, MX_BLOCK):
        _reject("group_sizes", f"[0, 0, {MX_BLOCK}] for MX scales", groups)
    pairs = (k + 2 * MX_BLOCK - 1) // (2 * MX_BLOCK)
    for name, scale, order, permuted in [
        ("x1_scale", x1_scale, perm_x1, [b, m, pairs]),
        ("x2_scale", x2_scale, perm_x2, [b, pairs, n]),
    ]:
        if scale is None:
            _reject(name, "an MX scale, like the other", None)
        _tensor(name, scale, _MX_SCALES, [*(permuted[order.index(axis)] for axis in range(3)), 2])
    return True


def result(
    sizes: Sizes,
    dtype: torch.dtype,
    bias: Tensor | None,
    perm_y: Sequence[int],
    batch_split_factor: int,
    out_scale: Tensor | None,
) -> None:
    if out_scale is None and dtype not in _FLOATS:
        _reject("dtype", "float16, bfloat16 or float32, or int8 with out_scale", dtype)
    if out_scale is not None and dtype != torch.int8:
        _reject("dtype", "int8 with out_scale", dtype)
    _tensor("bias", bias, [*_FLOATS, torch.int32], [sizes.n])
    _tensor("out_scale", out_scale, [torch.float32], [sizes.b * sizes.n])
    _permutation("perm_y", perm_y, [1, 0, 2])
    if batch_split_factor < 1 or sizes.b % batch_split_factor:
        _reject("batch_split_factor", f"a divisor of B = {sizes.b}", batch_split_factor)
    if (out_scale is not None or batch_split_factor != 1) and list(perm_y) != [1, 0, 2]:
        _reject("perm_y", "[1, 0, 2] with out_scale or batch_split_factor", list(perm_y))
