"""The ops of PyTorch's `op_db`, and calls of them."""

import copy
import random
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch.testing._internal import common_methods_invocations as database
from torch.testing._internal import common_utils
from torch.testing._internal.common_device_type import precisionOverride, toleranceOverride
from torch.testing._internal.opinfo.core import DecorateInfo, OpInfo
from torch.utils._pytree import tree_map, tree_map_only

DTYPES = {
    "float32": torch.float32,
    "bfloat16": torch.bfloat16,
    "int64": torch.int64,
    "bool": torch.bool,
}

OPS: dict[str, OpInfo] = {op.full_name: op for op in database.op_db}


def _without_seeding(op: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    return op(*args, **kwargs)


# op_db seeds the generator inside each random op, which Dynamo cannot trace.
database.wrapper_set_seed = _without_seeding
# It also searches the stack for a running test, which takes as long as compiling the samples.
common_utils.extract_test_fn = lambda: None


@dataclass(frozen=True)
class Sample:
    number: int
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def fresh(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Arguments to call with, which have the same strides and offsets."""
        memo: dict[int, Any] = {}

        def duplicate(x: torch.Tensor) -> torch.Tensor:
            return copy.deepcopy(x.detach(), memo) if x.layout == torch.strided else x.clone()

        return tree_map_only(torch.Tensor, duplicate, (self.args, self.kwargs))

    def in_float64(self) -> "Sample":
        def widen(x: Any) -> Any:
            if isinstance(x, torch.dtype) and x.is_floating_point:
                return torch.float64
            return x.double() if isinstance(x, torch.Tensor) and x.is_floating_point() else x

        return Sample(self.number, *tree_map(widen, self.fresh()))

    def resized(self, change: Callable[[int], int]) -> "Sample":
        """With other sizes in the place of those from 2 up. Elements repeat, or are cut off."""

        def resize(x: torch.Tensor) -> torch.Tensor:
            for axis, size in enumerate(x.shape if x.layout == torch.strided else ()):
                if size > 1:
                    x = x.index_select(axis, torch.arange(change(size)) % size)
            return x

        return Sample(self.number, *tree_map_only(torch.Tensor, resize, self.fresh()))

    def __str__(self) -> str:
        def brief(x: Any) -> Any:
            return f"{x.dtype}{list(x.shape)}" if isinstance(x, torch.Tensor) else x

        args, kwargs = tree_map(brief, (self.args, self.kwargs))
        return f"sample {self.number}, {args} {kwargs}".replace("torch.", "").replace("'", "")


def supports(name: str, dtype: str) -> bool:
    return OPS[name].supports_dtype(DTYPES[dtype], "cpu")


def _with_channels_last(samples: list[Sample]) -> list[Sample]:
    formats = {4: torch.channels_last, 5: torch.channels_last_3d}

    def convert(x: torch.Tensor) -> torch.Tensor:
        return x.to(memory_format=formats[x.dim()]) if x.dim() in formats else x

    return [
        Sample(sample.number, tree_map_only(torch.Tensor, convert, sample.args), sample.kwargs)
        for sample in samples
        if isinstance(sample.args[0], torch.Tensor) and sample.args[0].dim() in formats
    ]


def draw(name: str, dtype: str, most: int, seed: int, channels_last: bool) -> list[Sample]:
    """All of the op's samples if `most` is 0. Each dtype gets a choice of its own."""
    random.seed(seed)
    torch.manual_seed(seed)
    with warnings.catch_warnings(action="ignore"):
        given = OPS[name].sample_inputs("cpu", DTYPES[dtype])
        samples = [Sample(i, (s.input, *s.args), dict(s.kwargs)) for i, s in enumerate(given)]
    if channels_last:
        samples = _with_channels_last(samples)
    if 0 < most < len(samples):
        samples = random.Random(f"{seed} {name} {dtype}").sample(samples, most)
    return sorted(samples, key=lambda sample: sample.number)


def own_tolerance(name: str, dtype: torch.dtype) -> tuple[float, float]:
    """The widest rtol and atol that op_db grants the op. They are 0 if it states none."""
    # For convolutions it allows for another order of addition only on GPUs.
    devices = (None, "cpu", "cuda") if name.startswith("nn.functional.conv") else (None, "cpu")
    granted = [(0.0, 0.0)]
    for entry in OPS[name].decorators:
        if not isinstance(entry, DecorateInfo):
            decorators = [entry]
        elif entry.device_type in devices and dtype in (entry.dtypes or [dtype]):
            decorators = entry.decorators
        else:
            continue
        for decorator in decorators:
            if isinstance(decorator, toleranceOverride) and dtype in decorator.d:
                granted.append((decorator.d[dtype].rtol, decorator.d[dtype].atol))
            elif isinstance(decorator, precisionOverride) and dtype in decorator.d:
                granted.append((0.0, decorator.d[dtype]))
    return max(rtol for rtol, _ in granted), max(atol for _, atol in granted)
