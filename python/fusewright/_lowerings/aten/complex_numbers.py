"""Complex arithmetic, and the ops that treat both parts of a complex tensor alike.

As in eager, a real operand first gets an imaginary part of 0, so that infinity times it is NaN.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import torch

from fusewright._lowerings.aten.floats import hypot
from fusewright._lowerings.complex import Complex, ComplexOperand, lowers_complex
from fusewright._lowerings.expectations import expect
from fusewright._lowerings.registry import LOWERINGS, Result, aten
from fusewright._lowerings.tensor import Operand, Tensor, apply, concat, exp, log, where
from fusewright._native import Expr
from fusewright._torch.declined import Declined

_Formula = TypeVar("_Formula", bound=Callable[..., Complex | Tensor])


def _part(number: int, x: Any, fills: bool) -> Any:
    """One part of an argument. With `fills`, real values are data, and not indices or sizes."""
    if isinstance(x, list | tuple):
        return [_part(number, item, fills) for item in x]
    if isinstance(x, Complex):
        return x.parts[number]
    if isinstance(x, complex):
        return (x.real, x.imag)[number]
    if not fills or number == 0:
        return x
    return x.emitter.full(x.shape, 0, x.dtype) if isinstance(x, Tensor) else 0


def _by_parts(op: object, data: tuple[int, ...], out: Result, *args: Any, **kwargs: Any) -> Any:
    """Apply the real op to each part. `data` has the positions of the arguments that have parts."""
    expect(out, out.traced[0].is_complex(), "there is no kernel for it on complex numbers")
    lowering: Callable[..., Any] = LOWERINGS[op]
    real, imag = (
        lowering(out, *(_part(n, x, i in data) for i, x in enumerate(args)), **kwargs)
        for n in (0, 1)
    )
    return Complex(real, imag) if isinstance(real, Tensor) else list(map(Complex, real, imag))


_ON_FIRST_OPERAND = [
    *(aten._reshape_alias.default, aten._unsafe_view.default, aten.alias.default),
    *(aten.detach.default, aten.lift_fresh.default, aten.lift_fresh_copy.default),
    *(aten.view.default, aten.unsqueeze.default, aten.expand.default, aten.clone.default),
    *(aten.squeeze.default, aten.squeeze.dim, aten.squeeze.dims),
    *(aten.permute.default, aten.transpose.int, aten.t.default),
    *(aten.slice.Tensor, aten.select.int, aten.unfold.default, aten.diagonal.default),
    *(aten.split.Tensor, aten.split_with_sizes.default, aten.unbind.int),
    *(aten.flip.default, aten.roll.default, aten.repeat.default),
    *(aten.cat.default, aten.stack.default, aten.unfold_backward.default),
    *(aten.index.Tensor, aten.index_select.default, aten.gather.default),
    *(aten.neg.default, aten._neg_view.default, aten.cumsum.default),
    *(aten.sum.default, aten.sum.dim_IntList, aten.mean.default, aten.mean.dim),
]
_DATA_ARGUMENTS: dict[object, tuple[int, ...]] = {
    **dict.fromkeys(_ON_FIRST_OPERAND, (0,)),
    **dict.fromkeys([aten.zeros.default, aten.zeros_like.default, aten.new_zeros.default], ()),
    **dict.fromkeys([aten.empty.memory_format, aten.empty_like.default], ()),
    **dict.fromkeys([aten.full.default, aten.full_like.default], (1,)),
    aten.new_empty.default: (),
    aten.scalar_tensor.default: (0,),
    aten.constant_pad_nd.default: (0, 2),
    aten.index_put.default: (0, 2),
    aten.masked_fill.Scalar: (0, 2),
    aten.masked_fill.Tensor: (0, 2),
    aten.select_scatter.default: (0, 1),
    aten.slice_scatter.default: (0, 1),
    aten.where.self: (1, 2),
}
for _op, _data in _DATA_ARGUMENTS.items():
    lowers_complex(_op)(partial(_by_parts, _op, _data))


def _promote(out: Result, x: ComplexOperand) -> Complex:
    """The operand in the result's precision and shape."""
    return Complex(*(out.promote(_part(number, x, True)) for number in (0, 1)))


def _pointwise(*ops: object) -> Callable[[_Formula], _Formula]:
    def register(formula: _Formula) -> _Formula:
        @lowers_complex(*ops)
        def lowering(out: Result, *args: ComplexOperand, **kwargs: ComplexOperand) -> Any:
            _expect_arithmetic(out)
            named = {name: _promote(out, x) for name, x in kwargs.items()}
            return formula(*(_promote(out, x) for x in args), **named)

        return formula

    return register


def _expect_arithmetic(out: Result) -> None:
    expect(out, out.dtype.itemsize >= 4, "there is no arithmetic on torch.complex32")


# Making complex tensors, and taking them apart.


@lowers_complex(aten.view_as_complex.default)
def view_as_complex(out: Result, pairs: Tensor) -> Complex:
    return Complex.of_pairs(pairs)


@lowers_complex(aten.view_as_real.default)
def view_as_real(out: Result, z: Complex) -> Tensor:
    return z.pairs()


@lowers_complex(aten.complex.default)
def from_parts(out: Result, real: Tensor, imag: Tensor) -> Complex:
    expect(out, real.dtype == imag.dtype == out.dtype, "its parts must have one float dtype")
    return Complex(out.promote(real), out.promote(imag))


@lowers_complex(aten.polar.default)
def polar(out: Result, length: Tensor, turn: Tensor) -> Complex:
    _expect_arithmetic(out)
    length, turn = from_parts(out, length, turn).parts
    return Complex(length * apply("cos", turn), length * apply("sin", turn))


@lowers_complex(aten._to_copy.default, torch.ops.prims.convert_element_type.default)
def convert(out: Result, x: ComplexOperand, *dtype: object, **placement: object) -> Any:
    if out.traced[0].is_complex():
        return _promote(out, x)
    if out.dtype == torch.bool:
        return out.promote(_part(0, x, True)) | out.promote(_part(1, x, True))
    return out.promote(_part(0, x, True))


@lowers_complex(aten.copy.default)
def copy(out: Result, destination: object, source: ComplexOperand, *how: object) -> Any:
    return convert(out, source)


@lowers_complex(aten.ones.default, aten.ones_like.default, aten.new_ones.default)
def ones(out: Result, *model: object, **placement: object) -> Any:
    return convert(out, 1)


@lowers_complex(aten._conj.default, aten._conj_physical.default, aten.conj_physical.default)
def conjugate(out: Result, z: ComplexOperand) -> Complex:
    return _promote(out, z).conj()


@_pointwise(aten.abs.default)
def magnitude(z: Complex) -> Tensor:
    return hypot(*z.parts)


@_pointwise(aten.angle.default)
def angle(z: Complex) -> Tensor:
    return apply("atan2", z.imag, z.real)


@_pointwise(aten.sgn.default)
def direction(z: Complex) -> Complex:
    length = magnitude(z)
    return z.map(lambda part: where(length.eq(0), 0, part / length))


def _compare(equals: bool, out: Result, a: Any, b: Any) -> Tensor:
    """Both operands are rounded to the precision of the widest tensor, preferring one with axes."""
    tensors = [x for x in (_part(0, a, True), _part(0, b, True)) if isinstance(x, Tensor)]
    floats = [x for x in tensors if x.dtype.is_floating_point and not x.is_number]
    dtype = max(floats, key=lambda x: (x.rank > 0, x.dtype.itemsize), default=None)
    if dtype is None or dtype.dtype.itemsize < 4:
        raise Declined("there is no kernel for it on complex numbers of this precision")
    real, imag = (
        out.emitter.full(out.shape, _part(n, a, True), dtype.dtype).eq(
            out.emitter.full(out.shape, _part(n, b, True), dtype.dtype)
        )
        for n in (0, 1)
    )
    return real & imag if equals else ~(real & imag)


lowers_complex(aten.eq.Tensor, aten.eq.Scalar)(partial(_compare, True))
lowers_complex(aten.ne.Tensor, aten.ne.Scalar)(partial(_compare, False))


# Arithmetic.


def _constant(like: Complex, number: float) -> Complex:
    emitter, dtype = like.real.emitter, like.real.dtype
    return Complex(emitter.tensor(number, dtype), emitter.tensor(0, dtype))


@_pointwise(aten.add.Tensor, aten.add.Scalar)
def add(a: Complex, b: Complex, alpha: Complex | None = None) -> Complex:
    return a + b * (alpha or _constant(b, 1))


@_pointwise(aten.sub.Tensor, aten.sub.Scalar)
def sub(a: Complex, b: Complex, alpha: Complex | None = None) -> Complex:
    return add(a, b, (alpha or _constant(b, 1)).map(lambda part: -part))


@_pointwise(aten.rsub.Tensor, aten.rsub.Scalar)
def rsub(a: Complex, b: Complex, alpha: Complex | None = None) -> Complex:
    return sub(b, a, alpha)


@_pointwise(aten.mul.Tensor, aten.mul.Scalar)
def mul(a: Complex, b: Complex) -> Complex:
    return a * b


@_pointwise(aten.div.Tensor, aten.div.Scalar, aten.true_divide.Tensor)
def div(x: Complex, y: Complex) -> Complex:
    """Smith's method, which divides by the larger part of `y` first so that nothing overflows."""
    (a, b), (c, d) = x.parts, y.parts
    is_wide = abs(c) >= abs(d)
    larger, smaller = where(is_wide, c, d), where(is_wide, d, c)
    ratio = smaller / larger
    scale = 1 / (larger + smaller * ratio)
    real = where(is_wide, a + b * ratio, a * ratio + b) * scale
    imag = where(is_wide, b - a * ratio, b * ratio - a) * scale
    is_zero = c.eq(0) & d.eq(0)
    return Complex(where(is_zero, a * math.inf, real), where(is_zero, b * math.inf, imag))


@_pointwise(aten.reciprocal.default)
def reciprocal(z: Complex) -> Complex:
    return div(_constant(z, 1), z)


@_pointwise(aten.exp.default)
def exponential(z: Complex) -> Complex:
    # In two halves, since e^x may overflow where e^x cos(y) does not.
    half = exp(z.real * 0.5)
    real, imag = (half * apply(name, z.imag) * half for name in ("cos", "sin"))
    has_no_angle = ~(abs(z.imag) < math.inf)
    vanishes = z.real.eq(-math.inf) & has_no_angle
    real = where(z.real.eq(math.inf) & has_no_angle, math.inf, real)
    return Complex(where(vanishes, 0, real), where(vanishes | z.imag.eq(0), 0, imag))


@_pointwise(aten.log.default)
def logarithm(z: Complex) -> Complex:
    return Complex(log(magnitude(z)), angle(z))


@lowers_complex(aten.pow.Tensor_Scalar)
def power(out: Result, base: ComplexOperand, exponent: Operand | complex) -> Complex:
    _expect_arithmetic(out)
    z = _promote(out, base)
    if isinstance(exponent, Tensor | Expr) or exponent not in (0, 1, 2, 3, -1, -2):
        raise Declined("a complex power needs a constant exponent from -2 to 3")
    result = z if exponent else _promote(out, 1)
    for _ in range(int(abs(exponent)) - 1):
        result = result * z
    return reciprocal(result) if exponent in (-1, -2) else result


@lowers_complex(aten.mm.default, aten.bmm.default)
def matmul(out: Result, a: Complex, b: Complex) -> Complex:
    """[re a, im a] times a stack of b's parts, so that each part of the result is one matmul."""
    _expect_arithmetic(out)
    depth = a.real.rank - 1
    rows = concat(a.parts, depth)
    return Complex(
        rows @ concat([b.real, -b.imag], depth - 1), rows @ concat([b.imag, b.real], depth - 1)
    )
