"""An eager run that also computes a float64 copy of every tensor.

The program sees its own dtypes, takes its own branches and draws its own random numbers, so it
needs no float64 version. The copy is kept per storage, so views and mutation just work.
"""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, UntypedStorage

from fusewright._base.options import Options
from fusewright._torch.private import pytree, schema
from fusewright._verify.modes import OpMode
from fusewright._verify.values import elements, is_plain, viewed_like

aten = torch.ops.aten

# Other ops may have side effects, and seldom take float64.
_NAMESPACES = {"aten", "prims", "fusewright"}

_CASTS = {aten._to_copy, aten.copy, aten.copy_, torch.ops.prims.convert_element_type}

# Ops with no float64 run: their results are no function of their operands' values, or depend on the
# dtype's limits.
_WITHOUT_FLOAT64 = {
    aten._print,
    aten.empty_like,
    aten.nan_to_num,
    aten.nan_to_num_,
    aten.new_empty,
    aten.new_empty_strided,
    aten.nextafter,
    aten.nextafter_,
}

# How far a trial perturbs the float32 operands of an op that may add many terms. A sequential sum
# of a few thousand has about this error. 16-bit terms are added in float32, so one ULP covers them.
_ULPS_FOR_SUMS = 16

_WINOGRAD_TILE = 4
# In ULPs of the norm of a result's terms. The worst of 100,000 results is about 300 at 128
# channels, and grows with the square root of their number.
_ULPS_FOR_WINOGRAD = 512

# In float32's ULPs: half of one of TF32 or of bfloat16, and a step of fixed point.
_ULPS_FOR_PRECISION = {"high": 2**12, "medium": 2**15}
_ULPS_FOR_FIXED_POINT = 2**11
_NARROWED = (torch.float32, torch.float16)
_PRODUCTS = {
    aten.mm,
    aten.bmm,
    aten.addmm,
    aten.baddbmm,
    aten.addbmm,
    aten.convolution,
    aten.convolution_backward,
}


@dataclass(frozen=True)
class Methods:
    """The less exact methods that the options allow."""

    winograd: bool = False
    """Whether a 3 x 3 convolution may round as Winograd's method does."""
    precision: str = "highest"

    @classmethod
    def of(cls, options: Options) -> "Methods":
        return cls("winograd" not in options.disable and options.freeze, options.precision)


_EXACT = Methods()


def widened(dtype: torch.dtype) -> torch.dtype:
    if dtype.is_complex:
        return torch.complex128
    return torch.float64 if dtype.is_floating_point else dtype


class Float64Mode(OpMode):
    """With a `trial` number, each value that eager rounds is perturbed by one ULP, up or down.

    Trials 2n and 2n + 1 perturb each value in opposite directions. So if rounding can carry a value
    across a discontinuity, as of `floor` or `argmax`, one of the two is likely to.
    """

    def __init__(self, trial: int | None = None, methods: Methods = _EXACT) -> None:
        super().__init__()
        self._methods = methods
        self._flat: WeakKeyDictionary[UntypedStorage, tuple[torch.dtype, Tensor]]
        self._flat = WeakKeyDictionary()
        self._numbers: dict[float, float] = {}
        self._generator = None if trial is None else torch.Generator().manual_seed(trial // 2)
        self._direction = -1 if trial and trial % 2 else 1

    def read(self, x: Any) -> Any:
        """The float64 counterpart of `x`, copied."""
        if isinstance(x, float):
            return self._numbers.get(x, x)
        return self._float64(x).clone() if is_plain(x) else x

    def run(self, op: Any, args: Any, kwargs: Any) -> Any:
        if op.is_view or torch.Tag.inplace_view in op.tags:
            return op(*args, **kwargs)
        wide = None
        if _has_float64_run(op, pytree.tree_leaves((args, kwargs))):
            with contextlib.suppress(Exception):  # if it takes no float64, eager's result stands
                wide = self._compute(op, args, kwargs)
        result = op(*args, **kwargs)
        if op is aten.native_dropout.default and args[1] < 1 and args[2] is not False:
            wide = self._float64(args[0]) * result[1] / (1 - args[1]), result[1]
        if isinstance(result, float) and wide is not None:
            self._numbers[result] = wide
        elif wide is None:
            self._reset_written(op, args, kwargs)
        else:
            is_cast = op.overloadpacket in _CASTS and _source(op, args).dtype != result.dtype
            for real, value in zip(
                pytree.tree_leaves(result), pytree.tree_leaves(wide), strict=False
            ):
                if is_plain(real) and isinstance(value, Tensor) and real.shape == value.shape:
                    self._float64(real).copy_(self._rounded(value, real.dtype, is_cast))
        return result

    def _compute(self, op: Any, args: Any, kwargs: Any) -> Any:
        def apply(convert: Callable[[Tensor], Tensor]) -> Any:
            operands = pytree.tree_map_only(Tensor, convert, (args, kwargs))
            wide_args, wide_kwargs = pytree.tree_map_only(torch.dtype, widened, operands)
            return op(*wide_args, **wide_kwargs)

        exact = apply(self._float64)
        dtypes = [
            x.dtype for x in pytree.tree_leaves(args) if is_plain(x) and x.is_floating_point()
        ]
        is_simple = torch.Tag.pointwise in op.tags or op.overloadpacket in _CASTS
        if not (self._generator and dtypes) or is_simple or schema(op).is_mutable:
            return exact

        # A sum rounds along the way, so its error follows its terms, however small its result.
        def choose(plain: Any, moved: Any) -> Any:
            if not (is_plain(plain) and plain.is_floating_point() and plain.shape == moved.shape):
                return plain
            return plain if _fits(plain, dtypes[0]).all() else moved.where(moved.isfinite(), plain)

        def move(x: Tensor) -> Tensor:
            if self._methods.precision != "highest" and _multiplies(op) and x.dtype in _NARROWED:
                return self._narrowed(self._float64(x))
            return self._perturbed(
                self._float64(x), x.dtype, _ULPS_FOR_SUMS if x.itemsize > 2 else 1
            )

        moved = apply(move)
        if self._methods.winograd and _is_3_by_3(op, args):
            moved = moved + self._winograds_error(args)
        return pytree.tree_map(choose, exact, moved)

    def _narrowed(self, x: Tensor) -> Tensor:
        """A sample of an operand at a lower precision. Fixed point errs as usual values do."""
        ulps = _ULPS_FOR_PRECISION[self._methods.precision]
        typical = x.abs().where(x != 0, torch.nan).nanmedian().nan_to_num(0, 0, 0).expand_as(x)
        noise = self._perturbed(typical, torch.float32, _ULPS_FOR_FIXED_POINT) - typical
        return self._perturbed(x, torch.float32, ulps) + noise.where(x != 0, 0)

    def _winograds_error(self, args: Any) -> Tensor:
        """A sample of Winograd's error, which scales with the largest terms in a result's tile."""
        x, weight, _, *geometry = args
        squares = (self._float64(operand).square().nan_to_num(0, 0, 0) for operand in (x, weight))
        norms = aten.convolution(*squares, None, *geometry).sqrt()
        peaks = torch.max_pool2d(norms, 2 * _WINOGRAD_TILE - 1, 1, _WINOGRAD_TILE - 1)
        return self._perturbed(peaks, torch.float32, _ULPS_FOR_WINOGRAD) - peaks

    def _reset_written(self, op: Any, args: Any, kwargs: Any) -> None:
        """Reset the float64 copies of the tensors that an op with no float64 run has written."""
        given = dict(zip((a.name for a in schema(op).arguments), args, strict=False)) | kwargs
        for argument in schema(op).arguments:
            if argument.alias_info and argument.alias_info.is_write:
                for x in filter(is_plain, pytree.tree_leaves(given.get(argument.name))):
                    self._float64(x).copy_(x)

    def _rounded(self, value: Tensor, dtype: torch.dtype, is_cast: bool) -> Tensor:
        """An explicit cast rounds in float64 too, or a dropped cast would pass as accuracy."""
        if is_cast:
            return value.to(dtype)
        if not (self._generator and dtype.is_floating_point):
            return value
        return value.where(_fits(value, dtype), self._perturbed(value, dtype))

    def _perturbed(self, value: Tensor, dtype: torch.dtype, ulps: int = 1) -> Tensor:
        if not dtype.is_floating_point or dtype.itemsize == 1:
            return value.clone()
        limits = torch.finfo(dtype)
        signs = torch.randint(2, value.shape, generator=self._generator, dtype=torch.int8) * 2 - 1
        step = value.abs().clamp_(min=limits.tiny).mul_(ulps * limits.eps).mul_(signs)
        return value.where((value == 0) | value.isinf(), value + self._direction * step)

    def _float64(self, x: Tensor) -> Tensor:
        storage = x.untyped_storage()
        dtype, flat = self._flat.get(storage, (None, x))
        if dtype != x.dtype or flat.numel() != storage.nbytes() // x.element_size():
            flat = elements(storage, x.dtype).to(widened(x.dtype), copy=True)
            self._flat[storage] = x.dtype, flat
        return viewed_like(x, flat)


def _has_float64_run(op: Any, operands: list[Any]) -> bool:
    tensors = [x for x in operands if isinstance(x, Tensor)]
    # Attention is tagged as random, though on a CPU it never is.
    is_random = torch.Tag.nondeterministic_seeded in op.tags and "attention" not in op.name()
    return (
        op.namespace in _NAMESPACES
        and op.overloadpacket not in _WITHOUT_FLOAT64
        and not is_random
        and bool(tensors)
        and all(map(is_plain, tensors))
    )


def _multiplies(op: Any) -> bool:
    return op.overloadpacket in _PRODUCTS or "attention" in op.name() or "rnn" in op.name()


def _is_3_by_3(op: Any, args: Any) -> bool:
    if op is not aten.convolution.default:
        return False
    _, weight, _, stride, _, dilation, is_transposed, *_ = args
    return weight.shape[2:] == (3, 3) and {*stride, *dilation} == {1} and not is_transposed


def _source(cast: Any, args: Any) -> Tensor:
    return torch.as_tensor(args[1 if cast.overloadpacket in (aten.copy, aten.copy_) else 0])


def _fits(value: Tensor, dtype: torch.dtype) -> Tensor:
    return value.to(dtype).to(value.dtype) == value
