"""The ways in which the rows of one recipe differ, and the inputs that each way asks for."""

from dataclasses import dataclass
from typing import TypeVar

import torch
from torch import Tensor

T = TypeVar("T")

SIZES = ("small", "cache", "memory")


@dataclass(frozen=True)
class Variant:
    """Recipes get their inputs from its methods, so that they need not look at its fields."""

    size: str = "small"
    odd: bool = False
    dtype: torch.dtype = torch.float32
    channels_last: bool = False
    dynamic: bool = False
    backward: bool = False

    def pick(self, small: T, cache: T, memory: T) -> T:
        return (small, cache, memory)[SIZES.index(self.size)]

    def length(self, small: int, cache: int, memory: int) -> int:
        return self.uneven(self.pick(small, cache, memory))

    def uneven(self, length: int) -> int:
        """In the odd variant, a nearby length that is no multiple of any vector's."""
        return (length - length // 16) | 1 if self.odd else length

    def matrix(self, cost: int = 1) -> tuple[int, int]:
        """16 KB, 1 MB or 32 MB of float32. An op that is slow per element has a `cost` above 1."""
        return self.length(32, 256, 4096 // cost), self.length(128, 1024, 2048)

    def count(self, cost: int = 1) -> int:
        rows, columns = self.matrix(cost)
        return rows * columns

    def images(self, cost: int = 1) -> tuple[int, int, int, int]:
        """Feature maps of about as many elements as `matrix`."""
        side = self.length(12, 28, 56)
        return self.pick(2, 4, 32 // cost), self.length(16, 64, 96), side, side

    def photos(self) -> tuple[int, int, int, int]:
        return self.pick(1, 1, 4), 3, self.length(32, 240, 720), self.length(48, 320, 960)

    def volumes(self) -> tuple[int, int, int, int, int]:
        side = self.length(8, 20, 40)
        return 2, self.pick(4, 16, 32), self.length(6, 16, 32), side, side

    def signals(self) -> tuple[int, int, int]:
        return self.pick(2, 4, 16), self.length(16, 64, 128), self.length(128, 1024, 2048)

    def normal(self, *shape: int) -> Tensor:
        """For an integer dtype, numbers of two digits."""
        if not self.dtype.is_floating_point:
            return self.uniform(1, 100, *shape)
        return self.input(torch.randn(shape))

    def uniform(self, low: float, high: float, *shape: int) -> Tensor:
        return self.input(torch.empty(shape).uniform_(low, high))

    def distinct(self, *shape: int) -> Tensor:
        """No ties, whose order would be each implementation's own choice."""
        return self.input(torch.randperm(torch.Size(shape).numel()).view(shape))

    def input(self, values: Tensor) -> Tensor:
        wants_gradient = self.backward and self.dtype.is_floating_point
        return self._laid_out(values.to(self.dtype)).requires_grad_(wants_gradient)

    def weight(self, *shape: int) -> torch.nn.Parameter:
        """A parameter, whose sizes stay fixed in the dynamic variant."""
        values = torch.randn(shape) / torch.Size(shape[1:]).numel() ** 0.5
        return torch.nn.Parameter(self._laid_out(values.to(self.dtype)), self.backward)

    def _laid_out(self, x: Tensor) -> Tensor:
        if self.channels_last and x.dim() == 4:
            return x.contiguous(memory_format=torch.channels_last)
        return x


def indices(limit: int, *shape: int) -> Tensor:
    return torch.randint(limit, shape)


def mask(*shape: int) -> Tensor:
    return torch.rand(shape) < 0.5
