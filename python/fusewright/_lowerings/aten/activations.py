"""Activation functions."""

import math

from fusewright._lowerings.expectations import expect_in_range
from fusewright._lowerings.registry import Result, aten, lowers, pointwise
from fusewright._lowerings.tensor import Operand, Tensor, apply, exp, maximum, minimum, where


@pointwise(aten.relu.default)
def relu(x: Tensor) -> Tensor:
    return maximum(x, 0)


@pointwise(aten.leaky_relu.default, aten._prelu_kernel.default, wide=True)
def leaky_relu(x: Tensor, slope: Operand = 0.01) -> Tensor:
    return where(x > 0, x, x * slope)


@pointwise(aten.threshold.default, wide=True)
def threshold(x: Tensor, limit: Tensor, value: Tensor) -> Tensor:
    return where(x <= limit, value, x)


@lowers(aten.hardtanh.default)
def hardtanh(out: Result, x: Tensor, low: Operand = -1, high: Operand = 1) -> Tensor:
    expect_in_range(out, low, out.dtype)
    expect_in_range(out, high, out.dtype)
    return minimum(maximum(x, low), high)


def _relu6(x: Tensor) -> Tensor:
    return minimum(relu(x), 6)


@pointwise(aten.hardsigmoid.default, wide=True)
def hardsigmoid(x: Tensor) -> Tensor:
    return _relu6(x + 3) / 6


@pointwise(aten.hardswish.default, wide=True)
def hardswish(x: Tensor) -> Tensor:
    return x * _relu6(x + 3) / 6


@pointwise(aten.hardshrink.default)
def hardshrink(x: Tensor, limit: Operand = 0.5) -> Tensor:
    return where(abs(x) <= limit, 0, x)


@pointwise(aten.softshrink.default)
def softshrink(x: Tensor, limit: Operand = 0.5) -> Tensor:
    return where(abs(x) > limit, where(x > 0, x - limit, x + limit), x * 0)


@pointwise(aten.hardshrink_backward.default, aten.softshrink_backward.default)
def shrink_backward(gradient: Tensor, x: Tensor, limit: Tensor) -> Tensor:
    return where(abs(x) <= limit, 0, gradient)


@pointwise(aten.sigmoid.default, wide=True)
def sigmoid(x: Tensor) -> Tensor:
    return 1 / (1 + exp(-x))


@pointwise(aten.silu.default, wide=True)
def silu(x: Tensor) -> Tensor:
    return x / (1 + exp(-x))


@pointwise(aten.gelu.default, wide=True)
def gelu(x: Tensor, *, approximate: str = "none") -> Tensor:
    if approximate == "tanh":
        step = apply("tanh", math.sqrt(2 / math.pi) * (x + 0.044715 * (x * x * x)))
    else:
        step = apply("erf", x * math.sqrt(0.5))
    return 0.5 * x * (1 + step)


@pointwise(aten.softplus.default, wide=True)
def softplus(x: Tensor, beta: Operand = 1, linear_from: Operand = 20) -> Tensor:
    return where(x * beta > linear_from, x, apply("log1p", exp(x * beta)) / beta)


@pointwise(aten.mish.default, wide=True)
def mish(x: Tensor) -> Tensor:
    return x * apply("tanh", apply("log1p", exp(x)))


@pointwise(aten.elu.default, wide=True)
def elu(x: Tensor, alpha: Operand = 1, scale: Operand = 1, input_scale: Operand = 1) -> Tensor:
    return where(x > 0, x, apply("expm1", x * input_scale) * alpha) * scale


@pointwise(aten.celu.default, wide=True)
def celu(x: Tensor, alpha: Operand = 1) -> Tensor:
    return where(x > 0, x, apply("expm1", x / alpha) * alpha)


@lowers(aten.log_sigmoid_forward.default)
def log_sigmoid(out: Result, x: Tensor) -> tuple[Tensor, Tensor]:
    x = x.widen()
    decay = exp(-abs(x))
    is_kept = out.shapes[-1] == out.shape  # on a GPU the buffer is empty
    buffer = decay if is_kept else out.emitter.full(out.shapes[-1], 0, x.dtype)
    return minimum(x, 0) - apply("log1p", decay), buffer


@lowers(aten.glu.default)
def glu(out: Result, x: Tensor, dim: int = -1) -> Tensor:
    axis = x.axis(dim)
    half = out.shape[axis]
    return x.widen().narrow(axis, 0, half) * sigmoid(x.widen().narrow(axis, half, half))
