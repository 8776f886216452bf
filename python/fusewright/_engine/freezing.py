"""The option `freeze`: a graph's constants, kept for each set of weights that it is called with.

Dynamo shares one graph between all instances of a class, and does not guard their parameters. So
each call checks which tensors it has been given, and whether they have changed.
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
from fusewright._loaded.pytorch import native_torch
from fusewright._torch.compile_lock import with_compile_lock
from fusewright._torch.private import VERSION_ATTRIBUTE

# A weight that has changed before this many calls in a row is no longer treated as frozen.
_MOST_CHANGES = 4

Compile: TypeAlias = Callable[[dict[int, str]], tuple[_native.Compilation, _native.Executable]]


@dataclass(frozen=True)
class _Variant:
    """The compilation for all sets of weights that have the same narrowest dtypes."""

    executable: _native.Executable
    prepare: Preparer | None


@dataclass(frozen=True)
class _Instance:
    """The constants of one set of weights."""

    variant: _Variant
    constants: list[torch.Tensor]
    stamps: bytes
    references: list[weakref.ref[torch.Tensor]]
    """Their callbacks drop the instance once a weight is freed, before its id can be reused."""


class FrozenProgram:
    """Has the methods of an `Executable`, and supplies the constants to each call."""

    def __init__(self, numbers: Sequence[int], compile_: Compile) -> None:
        self._all_numbers, self._compile = numbers, compile_
        self._variants: dict[Hashable, _Variant] = {}
        self._watcher = _watcher([])
        self.forget()
        FROZEN.add(self)

    @with_compile_lock
    def forget(self) -> None:
        self._thawed: set[int] = set()
        self._instances: dict[bytes, _Instance] = {}
        self._last: dict[int, tuple[int, bytes]] = {}
        self._changes: Counter[int] = Counter()

    def run(self, inputs: list[Any], sizes: list[int], callees: list[Any]) -> list[Any]:
        executable, given = self._bind(inputs)
        return executable.run(given, sizes, callees)

    def run_as_given(self, state: list[Any], kinds: str, arguments: tuple[Any, ...]) -> Any:
        executable, given = self._bind(state)
        return executable.run_as_given(given, kinds, arguments)

    def _bind(self, inputs: list[Any]) -> tuple[_native.Executable, list[Any]]:
        """`inputs` need only reach as far as the last frozen one."""
        instance = self._find(inputs)
        if instance is None:
            instance = self.freeze(inputs)
        elif self._changes:
            self._changes = Counter()
        prepare = instance.variant.prepare
        given = prepare.program_inputs(inputs, instance.constants) if prepare else inputs
        return instance.variant.executable, given

    def _find(self, inputs: list[Any]) -> _Instance | None:
        watcher = self._watcher
        instance = self._instances.get(watcher.identities(inputs))
        return instance if instance and instance.stamps == watcher.stamps(inputs) else None

    @with_compile_lock
    def freeze(self, inputs: list[Any]) -> _Instance:
        if instance := self._find(inputs):  # another thread was first
            return instance
        self._thaw_changing(inputs)
        variant = self._variant(inputs)
        sources = {n for v in self._variants.values() if v.prepare for n in v.prepare.sources}
        if (watched := sorted(sources - self._thawed)) != self._watcher.numbers:
            self._instances, self._watcher = {}, _watcher(watched)

        key, stamps = self._watcher.identities(inputs), self._watcher.stamps(inputs)
        self._instances.pop(key, None)  # first, so that there are never two copies
        constants = variant.prepare(inputs) if variant.prepare else []
        references = [weakref.ref(inputs[number], _dropper(self, key)) for number in watched]
        instance = self._instances[key] = _Instance(variant, constants, stamps, references)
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

    def _thaw_changing(self, inputs: list[Any]) -> None:
        """Stop freezing the weights that keep changing.

        Calls that have no weight in common are those of different models, and count as no change.
        """
        now = {n: (id(inputs[n]), _watcher([n]).stamps(inputs)) for n in self._all_numbers}
        last = self._last
        is_same_model = any(last[number][0] == now[number][0] for number in last)
        changed = [number for number in last if is_same_model and last[number] != now[number]]
        self._last = now
        self._changes = Counter({number: self._changes[number] + 1 for number in changed})
        self._thawed |= {
            number for number, count in self._changes.items() if count >= _MOST_CHANGES
        }


def _watcher(numbers: Sequence[int]) -> _native.WeightWatcher:
    return _native.WeightWatcher(native_torch(), numbers, VERSION_ATTRIBUTE)


def _dropper(program: FrozenProgram, key: bytes) -> Callable[[object], None]:
    """A callback that drops an instance. A strong reference would form a cycle, and delay that."""
    alive = weakref.ref(program)

    def drop(_: object) -> None:
        if found := alive():
            found._instances.pop(key, None)

    return drop
