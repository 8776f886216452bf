"""The worst error of each math function, against PyTorch in float64. `make ulps` runs it.

A function of one argument is tried on every float32 value, or on every `--step`th. One of two gets
as many pairs. Targets with a fused multiply-add all compute alike, so it takes the best target of
this CPU and the plainest.
"""

import argparse
import sys
from collections.abc import Callable, Iterator

import torch

import fusewright as fw
from fusewright import _native

UNARY = "exp exp2 expm1 log log2 log10 log1p erf erfc sin cos tan asin acos atan"
HYPERBOLIC = "sinh cosh tanh asinh acosh atanh"
BINARY = ["pow", "atan2", "fmod"]
LIMITS = dict.fromkeys([*UNARY.split(), *HYPERBOLIC.split(), *BINARY], 4.0)
LIMITS |= {"exp": 2, "log": 2, "pow": 1, "fmod": 0}
CHUNK = 2**16

Floats = fw.Tensor([CHUNK], torch.float32)
Doubles = fw.Tensor([CHUNK], torch.float64)


@fw.compile
def worst_error(actual: Floats, exact: Doubles) -> tuple[torch.Tensor, torch.Tensor]:
    """In units of the last place of the exact value, and its position.

    A NaN, an infinity or a sign that the rounded exact value does not share counts as infinite.
    """
    rounded = exact.float()
    power = (exact.view(torch.int64) & (0x7FF << 52)).view(torch.float64)
    unit = (power * 2.0**-23).clamp(min=2.0**-149)
    error = ((actual.double() - exact).abs() / unit).nan_to_num(torch.inf, torch.inf)
    is_same = (actual == rounded) | (actual.isnan() & rounded.isnan())
    error = torch.where(rounded.isfinite(), error, torch.where(is_same, 0, torch.inf))
    is_flipped = (actual.signbit() != rounded.signbit()) & ~rounded.isnan()
    return error.masked_fill(is_flipped, torch.inf).max(0)


def arguments(name: str, step: int) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
    """The second is random, of a size at which most results are neither trivial nor infinite."""
    generator = torch.Generator().manual_seed(0)
    noise = torch.randn(CHUNK, generator=generator)
    offsets = torch.arange(CHUNK, dtype=torch.int32) * step
    for first in range(-(2**31), 2**31, CHUNK * step):
        x = (offsets + first).view(torch.float32)
        if name == "pow":
            y = 40 * noise / x.abs().log()
            yield x, torch.where(x < 0, y.round(), y)
        else:
            yield x, x * noise**3 if name in BINARY else x


def measure(name: str, targets: list[str], step: int) -> dict[str, tuple[float, float]]:
    """For each target the worst error, and the first argument there."""
    function: Callable[..., torch.Tensor] = getattr(torch, name)

    def call(x: Floats, y: Floats) -> torch.Tensor:
        return function(x, y) if name in BINARY else function(x)

    compiled = {target: fw.compile(call, target=target, fallback=False) for target in targets}
    worst = dict.fromkeys(targets, (0.0, 0.0))
    for x, y in arguments(name, step):
        exact = call(x.double(), y.double())
        for target in targets:
            error, position = worst_error(compiled[target](x, y), exact)
            if error > worst[target][0]:
                worst[target] = float(error), float(x[position])
    return worst


def targets_here() -> list[str]:
    runnable = list(filter(_native.runs_on_host, _native.target_names()))
    return [runnable[0], runnable[-1]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(LIMITS))
    parser.add_argument("--step", type=int, default=1)
    settings = parser.parse_args()
    within_limits = True
    for name in settings.names:
        for target, (error, place) in measure(name, targets_here(), settings.step).items():
            print(f"{name:5} {target:12} {error:.3f} ULP at {place:.9g}", flush=True)
            within_limits &= error <= LIMITS[name]
    sys.exit(not within_limits)


if __name__ == "__main__":
    main()
