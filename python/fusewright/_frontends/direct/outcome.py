"""What a call does once its graph has run: it builds the result, and repeats the stores."""

from collections.abc import Callable, Collection, Sequence
from types import FunctionType
from typing import Any, TypeAlias

import torch

from fusewright._frontends.direct import trees
from fusewright._frontends.direct.trees import ROLES, Mirror, Parts, Role
from fusewright._program.places import MISSING, Place, delete_item, keeps_order, set_item
from fusewright._tracer.numbers import SYMBOLIC
from fusewright._tracer.refusals import RecordsGradients, Untraceable
from fusewright._tracer.tensors import Traced

OUTPUT, LEAF, CONTAINER, CONSTANT, MADE = range(5)
Reference: TypeAlias = tuple[int, int]
"""One of those five lists of values, and a position in it."""


class Outcome:
    """A straight-line program, each step of which adds a value to the last list."""

    def __init__(self) -> None:
        self.constants: list[Any] = []
        self.steps: list[tuple[Callable[..., Any], list[Reference]]] = []
        self.result: Reference = OUTPUT, 0
        self.has_stores = False

    def __call__(
        self, outputs: Sequence[Any], leaves: Sequence[Any], containers: Sequence[Any]
    ) -> Any:
        made: list[Any] = []
        values = outputs, leaves, containers, self.constants, made
        for function, operands in self.steps:
            made.append(function(*[values[kind][i] for kind, i in operands]))
        return values[self.result[0]][self.result[1]]


class OutcomeBuilder:
    """Construct it before the code runs on the mirror of its arguments."""

    def __init__(self, mirror: Mirror, existing: Collection[int]) -> None:
        """`existing` has the ids of the objects that the code did not make."""
        self.outcome = Outcome()
        self.outputs: list[Any] = []
        self._mirror, self._existing = mirror, {*existing, *map(id, mirror.others)}
        self._before = [Parts.of(x) for x in mirror.containers]
        self._tensors = [(x, _tags(x)) for x in mirror.leaves if isinstance(x, torch.Tensor)]
        self._known: dict[int, Reference] = {
            **{
                id(x): (LEAF, i) for i, x in enumerate(mirror.leaves) if isinstance(x, torch.Tensor)
            },
            **{id(x): (CONTAINER, i) for i, x in enumerate(mirror.containers)},
        }
        self._held: list[Any] = []  # so that no id is reused

    def store(self, place: Place, value: Any) -> None:
        self._step(place.write, value)
        self.outcome.has_stores = True

    def finish(self, returned: Any, unseen: Collection[int]) -> None:
        """The containers with the `unseen` ids are the call's own, so changes to them are lost."""
        count = len(self.outcome.steps)
        for x, before in zip(self._mirror.containers, self._before, strict=True):
            if id(x) not in unseen:
                self._update(x, before)
        for x, tags in self._tensors:
            self._update_tags(x, tags)
        self.outcome.has_stores |= len(self.outcome.steps) > count
        self.outcome.result = self._refer(returned)

    def _step(self, function: Callable[..., Any], *operands: Any) -> Reference:
        references = [*map(self._refer, operands)]
        self.outcome.steps.append((function, references))
        return MADE, len(self.outcome.steps) - 1

    def _refer(self, x: Any) -> Reference:
        if id(x) in self._known:
            return self._known[id(x)]
        self._held.append(x)
        if isinstance(x, (Traced, *SYMBOLIC)):
            if isinstance(x, Traced) and x.is_new_leaf():
                raise RecordsGradients
            self.outputs.append(x)
            self._known[id(x)] = OUTPUT, len(self.outputs) - 1
            if isinstance(x, Traced):
                self._update_tags(x, {})
        elif id(x) in self._existing or _is_constant(x):
            self.outcome.constants.append(x)
            self._known[id(x)] = CONSTANT, len(self.outcome.constants) - 1
        elif ROLES[type(x)] is not Role.CONTAINER:
            raise Untraceable(f"it makes a {type(x).__name__} that outlives the call")
        elif isinstance(x, tuple):
            self._known[id(x)] = self._step(trees.new_tuple, type(x), *x)
        else:
            self._known[id(x)] = self._step(trees.new_empty, type(x), trees.factory_of(x))
            self._update(x, Parts([] if isinstance(x, list) else {}, {}))
        return self._known[id(x)]

    def _update(self, x: Any, before: Parts) -> None:
        now = Parts.of(x)
        if isinstance(now.items, list) and [*map(id, now.items)] != [*map(id, before.items or ())]:
            self._step(trees.set_list, x, *now.items)
        elif isinstance(now.items, dict) and isinstance(before.items, dict):
            self._update_entries(x, before.items, now.items, set_item, delete_item)
        self._update_entries(
            x, before.attributes, now.attributes, _set_attribute, _delete_attribute
        )

    def _update_tags(self, x: torch.Tensor, before: dict[str, Any]) -> None:
        count = len(self.outcome.steps)
        self._update_entries(x, before, _tags(x), _set_attribute, _delete_attribute)
        self.outcome.has_stores |= len(self.outcome.steps) > count

    def _update_entries(
        self, x: Any, before: dict[Any, Any], now: dict[Any, Any], put: Any, delete: Any
    ) -> None:
        kept = before if keeps_order(before, now) else {}
        for key in before.keys() - (kept.keys() & now.keys()):
            self._step(delete, x, key)
        for key, value in now.items():
            if value is not kept.get(key, MISSING):
                self._step(put, x, key, value)


def _tags(x: torch.Tensor) -> dict[str, Any]:
    """The attributes that Python code has set on it."""
    return {name: value for name, value in vars(x).items() if not name.startswith("_")}


def _is_constant(x: Any) -> bool:
    if isinstance(x, str) and Traced.TEXT in x:
        raise Untraceable("it turns a tensor into text")
    is_global = isinstance(x, FunctionType) and "<locals>" not in x.__qualname__
    is_value = ROLES[type(x)] in (Role.CONSTANT, Role.NUMBER, Role.TENSOR)
    return isinstance(x, type) or is_global or is_value


def _set_attribute(x: Any, name: str, value: Any) -> None:
    x.__dict__[name] = value


def _delete_attribute(x: Any, name: str) -> None:
    del x.__dict__[name]
