"""The names, bounds and guards of an export's dynamic sizes."""

import functools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import sympy
import torch
from torch.export import ExportedProgram
from torch.fx import Node

from fusewright._base.errors import InvalidInputError
from fusewright._frontends.export.stored_guards import parse_guards
from fusewright._fx.emitter import FxEmitter
from fusewright._fx.nodes import traced
from fusewright._fx.sympy_sizes import only_rules_out_a_small_size, tensor_sizes
from fusewright._program.arguments import Arguments
from fusewright._torch.declined import Declined
from fusewright._torch.private import guards_as_text

_OTHER_SIZES = "the program was exported for other sizes"

# The sizes at which a guard is evaluated, to tell whether it holds for all sizes >= 2.
_TRIAL_SIZES = range(2, 18)


class _SizeOrigin(NamedTuple):
    """The input and the axis that a symbolic size is read from. An int input has no axis."""

    size: torch.SymInt
    input: int
    axis: int | None


def _origins(inputs: Iterable[Node]) -> Iterator[_SizeOrigin]:
    for i, x in enumerate(map(traced, inputs)):
        sizes = enumerate(x.shape) if isinstance(x, torch.Tensor) else [(None, x)]
        yield from (_SizeOrigin(n, i, axis) for axis, n in sizes if isinstance(n, torch.SymInt))


def shape_env_of(exported: ExportedProgram) -> Any:
    """The export's ShapeEnv, or None if every size is static."""
    inputs = exported.graph.find_nodes(op="placeholder")
    return next((origin.size.node.shape_env for origin in _origins(inputs)), None)


class PythonGuards:
    """The guards that have no formula in the compiler, such as those on floats."""

    def __init__(
        self,
        guards: Mapping[sympy.Basic, set[sympy.Symbol]],
        origins: Mapping[sympy.Symbol, _SizeOrigin],
    ) -> None:
        """`guards` maps each guard to the symbols for which it is waived at sizes 0 and 1."""
        self.guards, self._origins = guards, origins
        self._check_sizes = functools.lru_cache(maxsize=1024)(self._evaluate)

    def check(self, inputs: Sequence[Any]) -> None:
        try:
            sizes = [
                inputs[i] if axis is None else inputs[i].shape[axis]
                for _, i, axis in self._origins.values()
            ]
        except IndexError:
            return  # the Program will report the wrong rank
        self._check_sizes(*sizes)

    def _evaluate(self, *sizes: int) -> None:
        values = _values(self._origins, sizes)
        for guard, exempt in self.guards.items():
            if all(values[symbol] >= 2 for symbol in exempt) and not guard.xreplace(values):
                given = ", ".join(f"{symbol} is {values[symbol]}" for symbol in guard.free_symbols)
                raise InvalidInputError(f"{_OTHER_SIZES}: expected {guard}, but {given}")


def declare_dimensions(
    emitter: FxEmitter, exported: ExportedProgram, arguments: Arguments
) -> PythonGuards | None:
    """Give a symbol to each `Dim`, and check the guards that the bounds do not express.

    Export assumes that a tensor's sizes are at least 2, so bounds and guards that say only that are
    waived for sizes 0 and 1. They are not waived for an int that is no tensor's size.
    """
    shape_env = shape_env_of(exported)
    if shape_env is None:
        return None
    origins: dict[sympy.Symbol, _SizeOrigin] = {}
    for origin in _origins(arguments.described):
        if (root := _root(origin.size.node.expr)) is not None:
            origins.setdefault(root, origin)

    names, inputs = _names(shape_env), list(arguments.described.values())
    sizes, never_small, of_tensors = emitter.sizes, tensor_sizes(exported.graph), {}
    for root, origin in origins.items():
        limits = exported.range_constraints.get(root, shape_env.var_to_range[root])
        low, high = (
            int(end) if isinstance(end, sympy.Integer) else None
            for end in (limits.lower, limits.upper)
        )
        is_int = origin.axis is None and root not in never_small
        name = names.get(root, inputs[origin.input].name if is_int else "")
        if name.isidentifier() and name not in map(repr, sizes.symbols):
            symbol = sizes.named_symbol(name, low, high)
        else:
            symbol = sizes.new_symbol(0 if low == 2 and not is_int else low, high, backed=True)
        sizes.define(root, symbol)
        if not is_int:
            of_tensors[root] = symbol

    left_over = {}
    example = _values(origins, [origin.size.node.hint or 2 for origin in origins.values()])
    for guard in _guards(exported, shape_env, arguments, origins):
        if _is_about_layouts(guard, never_small) or guard.free_symbols - origins.keys():
            continue
        roots = [root for root in of_tensors if root in guard.free_symbols]
        exempt = [root for root in roots if _holds_from_2_on(guard, root, example)]
        try:
            holds = sizes.condition(guard)
        except Declined:
            left_over[guard] = set(exempt)
            continue
        for root in exempt:
            holds |= of_tensors[root] < 2
        emitter.require(holds, _OTHER_SIZES)
    return PythonGuards(left_over, origins) if left_over else None


def _guards(
    exported: ExportedProgram, shape_env: Any, arguments: Arguments, symbols: Iterable[sympy.Symbol]
) -> list[sympy.Basic]:
    guards = [guard.expr for guard in shape_env.guards]
    # A loaded program's symbols have no sources. Those that decomposing makes for its ints do.
    if any(symbol not in shape_env.var_to_sources for symbol in symbols):
        with shape_env.suppress_guards():
            texts = guards_as_text(exported)
            guards += parse_guards(texts, arguments.examples, list(arguments.described))
    return list(dict.fromkeys(map(shape_env.replace, guards)))


def _is_about_layouts(guard: sympy.Basic, sizes: set[sympy.Expr]) -> bool:
    """Whether the guard comes from a contiguity test, like `n - 1 != 1`. A user's is `n != 2`."""
    return only_rules_out_a_small_size(guard, sizes) and not {0, 1}.isdisjoint(guard.args)


def _holds_from_2_on(
    guard: sympy.Basic, size: sympy.Symbol, example: Mapping[sympy.Symbol, int]
) -> bool:
    """True of a reshape's guard `4 % (4*n) != 0`, and false of a user's `n % 2 == 0`."""
    try:
        return all(guard.xreplace({**example, size: sympy.Integer(n)}) for n in _TRIAL_SIZES)
    except ZeroDivisionError:
        return False


def _values(
    origins: Mapping[sympy.Symbol, _SizeOrigin], sizes: Sequence[int]
) -> dict[sympy.Symbol, int]:
    """The symbols' values, given the actual size at each one's origin."""
    values = {}
    for (symbol, origin), size in zip(origins.items(), sizes, strict=True):
        shift, multiple = origin.size.node.expr.as_coeff_Add()
        values[symbol] = (size - shift) // multiple.coeff(symbol)
    return values


def _root(size: sympy.Expr) -> sympy.Symbol | None:
    """The symbol of `a * symbol + b`."""
    scale, rest = size.as_coeff_Add()[1].as_coeff_Mul()
    return rest if rest.is_Symbol and scale > 0 else None


def _names(shape_env: Any) -> dict[sympy.Symbol, str]:
    """A derived dim is recorded by its formula, such as "2*n + 1"."""
    names = {}
    for symbol, sources in shape_env.var_to_sources.items():
        for source in sources:
            key = source.name() if callable(source.name) else source.name
            name = re.search(r"[^\W\d]\w*", shape_env.source_name_to_debug_name.get(key, ""))
            if name and (root := _root(shape_env.replace(symbol))) is not None:
                names[root] = name[0]
    return names
