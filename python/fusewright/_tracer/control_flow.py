"""`torch.cond` and `torch.while_loop`, whose functions are traced into regions."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import Node

from fusewright._fx.nodes import traced
from fusewright._native import equal
from fusewright._torch.private import pytree
from fusewright._tracer.layouts import TensorType, dense
from fusewright._tracer.recorder import Region
from fusewright._tracer.refusals import Failed
from fusewright._tracer.tracer import Tracer

_Function = Callable[..., Any]


def _require(claim: bool, reason: str) -> None:
    if not claim:
        raise Failed(reason)


def _node(tracer: Tracer, x: Any) -> Any:
    is_tensor = isinstance(x, torch.Tensor)
    return tracer.recorder.operand(tracer.memory.read(tracer.memory.traced(x)) if is_tensor else x)


def _type(tracer: Tracer, x: Any) -> Any:
    """What a region takes and returns is row-major, or an int."""
    if not isinstance(x, torch.Tensor):
        _require(isinstance(x, int | torch.SymInt), f"a region cannot carry a {type(x).__name__}")
        return int
    own = tracer.memory.traced(x)._type
    return dense(own.dtype, [*map(tracer.symbols.simplify, own.shape)], own.device)


def _fresh(x: Any) -> Any:
    return x.clone(memory_format=torch.contiguous_format) if isinstance(x, torch.Tensor) else x


def _finished(
    tracer: Tracer, regions: Sequence[Region], results: Sequence[Any]
) -> tuple[list[Node], list[Node]]:
    """The regions' modules, and the outer values that all of them take after their own operands."""
    outer = list(dict.fromkeys(node for region in regions for node in region.borrowed))
    modules = []
    for region, returned in zip(regions, results, strict=True):
        for node in outer:
            last = region.last_placeholder()
            taken = region.borrowed.get(node) or region.placeholder("outer", traced(node), last)
            if last not in (None, taken):
                last.append(taken)
        modules.append(tracer.recorder.attribute(region.finish(returned)))
    return modules, outer


def cond(
    tracer: Tracer, pred: Any, true_fn: _Function, false_fn: _Function, operands: Any = ()
) -> Any:
    if isinstance(pred, int | float):
        return (true_fn if pred else false_fn)(*operands)
    recorder, claim = tracer.recorder, _node(tracer, pred)
    regions, results, types, specs = [], [], [], []
    for branch in (true_fn, false_fn):
        with recorder.inside(Region(recorder.region)) as region:
            leaves, spec = pytree.tree_flatten(branch(*operands))
            regions.append(region)
            results.append(tuple(_node(tracer, _fresh(x)) for x in leaves))
            types.append([_type(tracer, x) for x in leaves])
            specs.append(spec)
    _require(specs[0] == specs[1], "the branches return different containers")

    def joined(a: Any, b: Any) -> Any:
        if a is int and b is int:
            return int
        are_alike = int not in (a, b) and (a.dtype, a.rank) == (b.dtype, b.rank)
        _require(are_alike, f"one branch returns {a}, and the other {b}")
        sizes = zip(a.shape, b.shape, strict=True)
        symbols = tracer.symbols
        shape = [m if symbols.are_equal(m, n) else symbols.new_computed() for m, n in sizes]
        return dense(a.dtype, shape, a.device)

    modules, outer = _finished(tracer, regions, results)
    node = recorder.emit(torch.ops.higher_order.cond, (claim, *modules, outer), {}, None)
    return specs[0].unflatten(tracer.results_of(node, [*map(joined, *types)]))


def while_loop(tracer: Tracer, cond_fn: _Function, body_fn: _Function, carried_inputs: Any) -> Any:
    recorder = tracer.recorder
    leaves, spec = pytree.tree_flatten(tuple(carried_inputs))
    types = [_type(tracer, x) for x in leaves]
    initial = [_node(tracer, _fresh(x)) for x in leaves]
    regions, results = [], []
    for function in (cond_fn, body_fn):
        with recorder.inside(Region(recorder.region)) as region:
            places = [region.placeholder("carried", None, region.last_placeholder()) for _ in types]
            returned = function(*spec.unflatten([*map(tracer.results_of, places, types)]))
            regions.append(region)
            if function is cond_fn:
                results.append(_node(tracer, returned))
                continue
            after = pytree.tree_leaves(returned)
            _require(len(after) == len(types), "the loop's body returns another number of values")
            for before, x in zip(types, after, strict=True):
                _require_same(tracer, before, _type(tracer, x))
            results.append(tuple(_node(tracer, _fresh(x)) for x in after))

    modules, outer = _finished(tracer, regions, results)
    node = recorder.emit(torch.ops.higher_order.while_loop, (*modules, initial, outer), {}, None)
    return spec.unflatten(tracer.results_of(node, types))


def _require_same(tracer: Tracer, before: Any, after: Any) -> None:
    is_same = before is after
    if isinstance(before, TensorType) and isinstance(after, TensorType):
        sizes = zip(before.shape, after.shape, strict=False)
        is_same = (before.dtype, before.rank) == (after.dtype, after.rank) and all(
            tracer.symbols.require(equal(*pair)) for pair in sizes
        )
    _require(is_same, f"the loop's body takes {before}, but returns {after}")
