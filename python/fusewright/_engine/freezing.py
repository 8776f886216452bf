"""The option `freeze`: a graph's constants, kept for each set of weights that it is called with.

Dynamo shares one graph between all instances of a class, and does not guard their parameters. So
each call looks at which tensors it has been given, and at whether they have changed.
"""

from __future__ import annotations

import weakref
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import torch

from fusewright import _native
from fusewright._base.refreeze import FROZEN
from fusewright._engine.constants import Preparer, narrowest_dtypes
from fusewright._engine.executable import glance
from fusewright._torch.private import version_of
from fusewright._torch.turns import takes_a_turn

# A weight that has changed before this many calls in a row is read where it lies from then on.
_PATIENCE = 4

Compile: TypeAlias = Callable[[dict[int, str]], tuple[_native.Compilation, _native.Executable]]


@dataclass(frozen=True)
class _Variant:
    """It serves all sets of weights that fit the same dtypes."""

    executable: _native.Executable
    prepare: Preparer | None


@dataclass(frozen=True)
class _Instance:
    variant: _Variant
    constants: list[torch.Tensor]
    stamps: list[tuple[int, int]]
    watchers: list[weakref.ref[torch.Tensor]]
    """They drop it as soon as one of its weights is gone, before another could take its id."""


class FrozenProgram:
    """It runs as an `Executable` does."""

    def __init__(self, numbers: Sequence[int], compile_: Compile) -> None:
        self._all_numbers, self._compile = numbers, compile_
        self._variants: dict[Hashable, _Variant] = {}
        self._watched: list[int] = []
        self.forget()
        FROZEN.add(self)

    @takes_a_turn
    def forget(self) -> None:
        self._thawed: set[int] = set()
        self._instances: dict[tuple[int, ...], _Instance] = {}
        self._last: dict[int, tuple[int, Hashable]] = {}
        self._changes: Counter[int] = Counter()

    def run(self, inputs: list[Any], sizes: list[int], callees: list[Any]) -> list[Any]:
        executable, given = self._bind(inputs)
        return executable.run(given, sizes, callees)

    def run_as_given(self, state: list[Any], kinds: str, arguments: tuple[Any, ...]) -> Any:
        executable, given = self._bind(state)
        return executable.run_as_given(given, kinds, arguments)

    def _bind(self, inputs: list[Any]) -> tuple[_native.Executable, list[Any]]:
        """The inputs may stop short after the frozen ones."""
        instance = self._find(inputs)
        if instance is None:
            instance = self.freeze(inputs)
        elif self._changes:
            self._changes = Counter()
        prepare = instance.variant.prepare
        given = prepare.program_inputs(inputs, instance.constants) if prepare else inputs
        return instance.variant.executable, given

    def _find(self, inputs: Sequence[Any]) -> _Instance | None:
        weights = [inputs[number] for number in self._watched]
        instance = self._instances.get(tuple(map(id, weights)))
        return instance if instance and instance.stamps == _stamps(weights) else None

    @takes_a_turn
    def freeze(self, inputs: Sequence[Any]) -> _Instance:
        if instance := self._find(inputs):  # another thread was first
            return instance
        self._thaw_restless(inputs)
        variant = self._variant(inputs)
        sources = {n for v in self._variants.values() if v.prepare for n in v.prepare.sources}
        if (watched := sorted(sources - self._thawed)) != self._watched:
            self._instances, self._watched = {}, watched

        weights = [inputs[number] for number in watched]
        key, stamps = tuple(map(id, weights)), _stamps(weights)
        self._instances.pop(key, None)  # first, so that there are never two copies
        constants = variant.prepare(inputs) if variant.prepare else []
        watchers = [weakref.ref(x, _dropper(self, key)) for x in weights]
        instance = self._instances[key] = _Instance(variant, constants, stamps, watchers)
        return instance

    def _variant(self, inputs: Sequence[Any]) -> _Variant:
        # Nothing would show a change to a buffer that was made in inference mode.
        numbers = [
            number
            for number in self._all_numbers
            if isinstance(x := inputs[number], torch.nn.Parameter) or not x.is_inference()
        ]
        dtypes = narrowest_dtypes(inputs, (n for n in numbers if n not in self._thawed))
        key = tuple(dtypes.items())
        if key not in self._variants:
            compilation, executable = self._compile(dtypes)
            preparation = compilation.preparation
            self._variants[key] = _Variant(executable, preparation and Preparer(preparation))
        return self._variants[key]

    def _thaw_restless(self, inputs: Sequence[Any]) -> None:
        """Calls that have no weight in common are those of different models."""
        weights = [inputs[number] for number in self._all_numbers]
        states = zip(map(id, weights), _stamps(weights), strict=True)
        now, last = dict(zip(self._all_numbers, states, strict=True)), self._last
        is_same_model = any(last[number][0] == now[number][0] for number in last)
        changed = [number for number in last if is_same_model and last[number] != now[number]]
        self._last = dict(now)
        self._changes = Counter({number: self._changes[number] + 1 for number in changed})
        self._thawed |= {number for number, count in self._changes.items() if count >= _PATIENCE}


def _stamps(weights: list[torch.Tensor]) -> list[tuple[int, int]]:
    """Fused optimizers, a batch norm's update and `Module.to` all leave the version alone."""
    return list(zip(map(version_of, weights), glance(weights), strict=True))


def _dropper(program: FrozenProgram, key: tuple[int, ...]) -> Callable[[object], None]:
    """Without a cycle, which would keep the constants until the next collection."""
    alive = weakref.ref(program)

    def drop(_: object) -> None:
        if found := alive():
            found._instances.pop(key, None)

    return drop
