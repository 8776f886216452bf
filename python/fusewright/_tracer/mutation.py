"""Functionalization: an op that changes a tensor becomes one that computes its storage anew."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import torch

from fusewright._lowerings.registry import aten
from fusewright._native import equal, less_equal
from fusewright._torch.private import OpOverload, pytree, schema
from fusewright._tracer import layouts
from fusewright._tracer.memory import Memory
from fusewright._tracer.refusals import Failed, Untraceable
from fusewright._tracer.symbols import GuardedSymbols, Symbols
from fusewright._tracer.tensors import Storage, Traced, View


class Tracer(Protocol):
    memory: Memory
    symbols: Symbols

    def call(self, op: Any, /, *args: Any, **kwargs: Any) -> Any: ...


_RENAMED = {
    aten._index_put_impl_.default: lambda *args, **_: aten.index_put.default(*args[:4]),
    aten.bernoulli_.float: aten.bernoulli.p,
}
_PLACEMENT = {"dtype", "layout", "device", "pin_memory"}


def _written(op: OpOverload) -> list[str]:
    return [x.name for x in schema(op).arguments if x.alias_info and x.alias_info.is_write]


@functools.cache
def _functional(op: OpOverload) -> Any:
    """The op that returns what this one writes, after its own results. None if there is none."""
    if op in _RENAMED:
        return _RENAMED[op]
    name = op.overloadpacket.__name__
    stem = f"__{name[3:]}" if name.startswith("__i") else name.removesuffix("_")
    wanted = {(x.name, str(x.type)) for x in schema(op).arguments if not x.is_out}
    namespace = getattr(torch.ops, op.namespace)
    for packet in filter(None, (getattr(namespace, x, None) for x in (f"{stem}_functional", stem))):
        for other in (getattr(packet, overload) for overload in packet.overloads()):
            taken = {(x.name, str(x.type)) for x in schema(other).arguments}
            extra = {name for name, _ in taken ^ wanted}
            if extra <= _PLACEMENT and not schema(other).is_mutable:
                return other
    return None


@dataclass(frozen=True)
class OnCopies:
    """The functional form of an op that has none: its results, and then the changed operands."""

    op: OpOverload

    @property
    def __name__(self) -> str:
        return str(self.op).replace(".", "_")

    def __call__(self, /, **given: Any) -> list[Any]:
        return self.with_kernel(self.op, **given)

    def with_kernel(self, kernel: Callable[..., Any], /, **given: Any) -> list[Any]:
        names = _written(self.op)
        given |= {x: pytree.tree_map_only(torch.Tensor, torch.clone, given.get(x)) for x in names}
        found = pytree.tree_leaves([kernel(**given), [given[name] for name in names]])
        return [x for x in found if x is not None]


def mutate(tracer: Tracer, op: OpOverload, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    arguments = schema(op).arguments
    given = dict(zip((x.name for x in arguments), args, strict=False)) | kwargs
    if torch.Tag.inplace_view in op.tags:
        return _change_layout(tracer, op, *args, **kwargs)
    outs = {x.name for x in arguments if x.is_out}
    targets = [
        x for name in _written(op) for x in pytree.tree_leaves(given.get(name)) if x is not None
    ]
    if functional := _functional(op):
        operands = {name: x for name, x in kwargs.items() if name not in outs}
        if outs and any(x.name == "dtype" for x in schema(functional).arguments):
            operands["dtype"] = operands.get("dtype") or targets[0].dtype
        results = pytree.tree_leaves(tracer.call(functional, *args, **operands))
    else:
        results = list(tracer.call(OnCopies(op), **given))
    own, values = results[: -len(targets) or None], results[len(results) - len(targets) :]
    for target, value in zip(targets, values, strict=True):
        if outs and 0 in tracer.memory.traced(target)._type.shape != value._type.shape:
            _point(tracer, target, value.to(target.dtype))
        else:
            write(tracer, tracer.memory.traced(target), value)

    by_alias = {
        frozenset(x.alias_info.before_set): given.get(x.name) for x in arguments if x.alias_info
    }
    returned = [
        by_alias[frozenset(x.alias_info.before_set)] if x.alias_info else own.pop(0)
        for x in schema(op).returns
    ]
    return tuple(returned) if len(returned) > 1 else next(iter(returned), None)


def _change_layout(tracer: Tracer, op: OpOverload, x: Any, *args: Any, **kwargs: Any) -> Any:
    if op is aten.resize_.default and isinstance(x, Traced) and 0 in x._type.shape:
        _point(tracer, x, torch.empty(*args, dtype=x.dtype, device=x.device, **kwargs))
    elif op is not aten.detach_.default:
        functional = aten.view.default if op is aten.resize_.default else _functional(op)
        if not (functional and functional.is_view):
            raise Untraceable(f"it calls {op}")
        _point(tracer, x, tracer.call(functional, x, *args))
    return x


def _point(tracer: Tracer, x: torch.Tensor, other: torch.Tensor) -> None:
    """Make `x` another name for a tensor."""
    if not isinstance(x, Traced) or (x._storage.placeholder and not x._views):
        raise Untraceable(
            "the function changes the shape or the strides of an input in place: "
            "use the op that returns a view"
        )
    vars(x).update(vars(other))


def write(tracer: Tracer, x: Traced, value: Traced) -> None:
    """`value` must be a new tensor that nothing else holds."""
    storage, memory, symbols = x._storage, tracer.memory, tracer.symbols
    if storage.refuse_write:
        storage.refuse_write()
    if storage.value.graph is not memory.recorder.region.graph:
        raise Untraceable("a function that is given to torch.cond or while_loop changes an operand")
    have, want = value._type, x._type
    fits = len(have.shape) == len(want.shape) and all(
        symbols.require(equal(*sizes)) for sizes in zip(have.shape, want.shape, strict=True)
    )
    if not fits or not torch.can_cast(have.dtype, want.dtype):
        raise RuntimeError(f"cannot write {have} to {want}")
    if 0 not in map(symbols.simplify, want.shape) and any(
        step == 0 and size not in (0, 1)
        for size, step in zip(want.shape, want.strides, strict=True)
    ):
        raise RuntimeError("several elements of the written tensor share their memory")
    _rule_out_twins(symbols, storage)

    bases = [memory.new(storage.value, storage.type)]
    for step in x._views[:-1]:
        bases.append(memory.view(bases[-1], step))
    value = memory.traced(value.to(want.dtype))
    for step, base in reversed([*zip(x._views, bases, strict=False)]):
        value = _inverse(step, base, value)
    layout = value._type._replace(storage_bytes=storage.type.storage_bytes)
    if layouts.simplified(layout, symbols.simplify) != layouts.simplified(
        storage.type, symbols.simplify
    ):
        value = aten.copy.default(bases[0], value)
    storage.value, storage.writes = memory.read(value), storage.writes + 1


def _rule_out_twins(symbols: Symbols, storage: Storage) -> None:
    """A write shows whether `reshape` made a copy. For a size of 1, eager may have made none."""
    for twin, sizes in storage.twins if isinstance(symbols, GuardedSymbols) else ():
        if twin() and any(symbols.choose(less_equal(size, 1)) for size in sizes):
            raise Failed("it writes to a tensor that is a copy only for larger sizes")


def _inverse(step: View, base: Traced, value: Traced) -> Any:
    """The new value of `base`, once its view has this value."""
    if step.op in _SCATTERS:
        return _SCATTERS[step.op](base, value, *step.arguments)
    if step.op is aten.permute.default:
        axes = [*map(base._type.axis, step.arguments[0])]
        return value.permute([axes.index(axis) for axis in range(len(axes))])
    if step.op in _REINTERPRETATIONS:
        return _REINTERPRETATIONS[step.op](value.contiguous(), base)
    if step.op is aten.expand.default and base.numel() != value.numel():
        raise Untraceable("it writes to a part of an expanded tensor")
    if step.op is aten.unfold.default and base.dim():
        return _fold(base, value, *step.arguments)
    return value.reshape(base.shape)


def _fold(base: Traced, windows: Traced, dim: int, length: int, step: int) -> Any:
    if length > step:
        raise Untraceable("it writes to windows that overlap")
    axis, device = base._type.axis(dim), base.device
    starts = torch.arange(windows.shape[axis], device=device) * step
    places = (starts[:, None] + torch.arange(length, device=device)).flatten()
    return base.index_copy(axis, places, windows.movedim(-1, axis + 1).flatten(axis, axis + 1))


_SCATTERS = {
    aten.as_strided.default: aten.as_strided_scatter.default,
    aten.diagonal.default: aten.diagonal_scatter.default,
    aten.select.int: aten.select_scatter.default,
    aten.slice.Tensor: aten.slice_scatter.default,
}
_REINTERPRETATIONS: dict[object, Callable[[Any, Any], Any]] = {
    aten._conj.default: lambda x, base: x.conj_physical(),
    aten._neg_view.default: lambda x, base: -x,
    aten.view.dtype: lambda x, base: x.view(base.dtype),
    aten.view_as_complex.default: lambda x, base: torch.view_as_real(x),
    aten.view_as_real.default: lambda x, base: torch.view_as_complex(x),
}
