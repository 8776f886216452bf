"""The state that a call can change besides its arguments, and restoring it."""

import contextlib
import inspect
import random
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from weakref import WeakSet

import numpy as np
import torch
from torch import Tensor, UntypedStorage
from torch.nn import Module
from torch.utils.weak import WeakIdKeyDictionary

from fusewright._torch.private import pytree
from fusewright._verify.modes import OpMode
from fusewright._verify.values import Values, elements, is_plain, labelled, viewed_like


class CapturedState(OpMode):
    """As a dispatch mode, it finds the tensors that a call captures.

    Those may be parameters and buffers, or anything else that the function can reach.
    """

    def __init__(self, fn: Callable[..., Any], arguments: Any) -> None:
        super().__init__()
        self._modules = _modules_around(fn, arguments)
        self._names = {id(x): name for name, x in self._module_state()}
        self._attributes = dict(self._module_attributes())
        self._found: dict[int, tuple[Tensor, Tensor | None]] = {}
        """Each captured tensor, with its `grad`."""
        self._before: dict[UntypedStorage, UntypedStorage] = {}
        self._originals: dict[int, Tensor] = {}
        self._own: WeakSet[UntypedStorage] = WeakSet()
        self._results = WeakIdKeyDictionary()

    def disregard(self, tensors: Sequence[Any]) -> None:
        self._own.update(x.untyped_storage() for x in tensors if is_plain(x))

    def run(self, op: Any, args: Any, kwargs: Any) -> Any:
        if op is torch.ops.aten.lift_fresh.default:
            self.disregard(args)
        for x in filter(is_plain, pytree.tree_leaves((args, kwargs))):
            if x.untyped_storage() not in self._own and x not in self._results:
                self._note(x)
        result = op(*args, **kwargs)
        for x in filter(is_plain, pytree.tree_leaves(result)):
            self._results[x] = None
            if x.untyped_storage() not in self._before:
                self.disregard([x])
        return result

    def _note(self, x: Tensor) -> None:
        if id(x) not in self._found:
            if (storage := x.untyped_storage()) not in self._before:
                self._before[storage] = storage.clone()
            self._found[id(x)] = x, x.grad if x.is_leaf else None
            self._originals[id(x)] = viewed_like(x, elements(self._before[storage], x.dtype))

    def tensors(self) -> dict[str, Tensor]:
        found = {
            self._names.get(key, f"captured tensor {number}"): x
            for number, (key, (x, _)) in enumerate(self._found.items())
        }
        return found | dict(self._module_state())  # a buffer may have been replaced

    def values(self, read: Callable[[Any], Any]) -> Values:
        """The state after a call. An unchanged tensor gives the same object each time."""

        def value(x: Tensor) -> Any:
            if id(x) in self._found:
                return read(x) if self._has_changed(x.untyped_storage()) else self._originals[id(x)]
            return x if id(x) in self._names else read(x)

        assigned = {
            label: read(x)
            for name, tree in self._module_attributes()
            if tree is not self._attributes.get(name)
            for label, x in labelled(name, tree).items()
            if isinstance(x, Tensor)
        }
        return {name: value(x) for name, x in self.tensors().items()} | assigned

    @contextlib.contextmanager
    def restored(self) -> Iterator[None]:
        modules = [part for module in self._modules.values() for part in module.modules()]
        tables: list[Any] = [t for m in modules for t in (vars(m), m._buffers, m._parameters)]
        contents = [dict(table) for table in tables]
        states = torch.get_rng_state(), random.getstate(), np.random.get_state()
        try:
            yield
        finally:
            torch.set_rng_state(states[0])
            random.setstate(states[1])
            np.random.set_state(states[2])
            for table, content in zip(tables, contents, strict=True):
                table.clear()
                table.update(content)
            for storage in filter(self._has_changed, self._before):
                storage.copy_(self._before[storage])
            for x, grad in self._found.values():
                if x.is_leaf:
                    x.grad = grad

    def _has_changed(self, storage: UntypedStorage) -> bool:
        before = self._before.get(storage)
        return before is None or not elements(storage, torch.uint8).equal(
            elements(before, torch.uint8)
        )

    def _module_attributes(self) -> Iterator[tuple[str, Any]]:
        for prefix, module in self._modules.items():
            for path, part in module.named_modules(prefix=prefix):
                for name, value in vars(part).items():
                    yield "attribute " + f"{path}.{name}".removeprefix("."), value

    def _module_state(self) -> Iterator[tuple[str, Tensor]]:
        for prefix, module in self._modules.items():
            yield from ((f"parameter {n}", x) for n, x in module.named_parameters(prefix))
            yield from ((f"buffer {n}", x) for n, x in module.named_buffers(prefix))


def _modules_around(fn: Callable[..., Any], arguments: Any) -> dict[str, Module]:
    near = {"": getattr(fn, "__self__", fn)}
    if inspect.isfunction(fn):
        with contextlib.suppress(ValueError):  # a cell that is still empty
            variables = inspect.getclosurevars(fn)
            near |= {**variables.globals, **variables.nonlocals}
    near |= {f"argument{i}": x for i, x in enumerate(pytree.tree_leaves(arguments))}
    return {name: x for name, x in near.items() if isinstance(x, Module)}
