"""A large matmul in each arithmetic, beside the peak of the instruction that it runs on."""

from argparse import Namespace
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import nn

import fusewright as fw
from bench.peak import dot_timer, flop_timer
from bench.race import limit_of, race, seconds_of, share_of
from bench.table import print_header, print_row, verdict

M, K, N = 512, 1024, 2048
GOAL = 0.8
# peak.c's loop for each arithmetic that a report names. It has none for AMX.
LOOPS = {
    "i16 pairs": "i16_pairs",
    "bf16 pairs": "bf16_pairs",
    "bytes": "bytes",
    "4-bit groups": "bytes",
}


@dataclass(frozen=True)
class LargeLayer:
    """A frozen linear layer. Its time includes converting its input."""

    form: str
    most_error: float
    """From the same layer in eager."""
    dynamic: bool = False

    @property
    def name(self) -> str:
        return f"cpu-narrow-peak-{self.form}"

    @property
    def _options(self) -> dict[str, Any]:
        return {"freeze": True, "precision": "high" if self.form == "high" else "highest"}

    def _build(self) -> tuple[nn.Module, torch.Tensor]:
        dtype = torch.bfloat16 if self.form == "bfloat16" else torch.float32
        layer = nn.Linear(K, N, dtype=dtype).requires_grad_(False)
        if self.form in ("int8", "int4"):
            fw.quantize(layer, self.form, activations=True)
        return layer, torch.randn(M, K, dtype=dtype)

    def start(self, engine: str) -> Callable[[], Any]:
        layer, x = self._build()
        if engine == "eager":
            return partial(layer, x)
        return partial(fw.compile(torch.export.export(layer, (x,)), **self._options), x)

    def arithmetic(self) -> str:
        kernels = fw.explain(*self._build(), **self._options).kernels
        return next(kernel for kernel in kernels if kernel.kind == "matmul").arithmetic[0]


LAYERS = [
    LargeLayer("float32", 1e-4),
    LargeLayer("high", 2**-10),
    LargeLayer("bfloat16", 2**-7),
    LargeLayer("int8", 2**-8),
    LargeLayer("int4", 2**-8),
]


def peaks(workloads: Sequence[LargeLayer], settings: Namespace) -> None:
    print_header("billions of operations a second", "arithmetic", "matmul", "peak", "share", "goal")
    for workload in workloads:
        arithmetic = workload.arithmetic()
        limit = flop_timer(settings.threads) if arithmetic == "f32" else None
        if arithmetic in LOOPS:
            limit = dot_timer(settings.threads, LOOPS[arithmetic])
        limits = {"limit": limit} if limit else {}
        [(_, rounds)] = race([workload], settings, ["frozen"], limits, workload.most_error)
        cells = [arithmetic, f"{2 * M * K * N / seconds_of(rounds, 'frozen') / 1e9:.0f}"]
        if limit:
            share = share_of(rounds, "frozen", 2 * M * K * N)
            cells += [limit_of(rounds), f"{share:.0%}", verdict(f"{GOAL:.0%}", share >= GOAL)]
        else:
            cells += ["", "", ""]
        print_row(workload.name, *cells)
