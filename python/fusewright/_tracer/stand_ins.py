"""Python's own functions, as the traced code sees them: a size is an int to it, but stays symbolic.

They shadow the real ones in the globals of the code that is traced, for as long as it runs. Other
threads may call them meanwhile, so on ordinary values they do what the real ones do.
"""

import builtins
import functools
import math
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from fusewright._torch.private import sym_sqrt
from fusewright._tracer import control_flow
from fusewright._tracer.numbers import SYMBOLIC
from fusewright._tracer.tensors import Traced
from fusewright._tracer.tracer import Tracer

_SQRT = math.sqrt
_ATTRIBUTES = ((vars(math), "sqrt"), (vars(torch), "cond"), (vars(torch), "while_loop"))


def _len(x: Any, /) -> Any:
    return x.shape[0] if isinstance(x, Traced) and x.dim() else len(x)


def _isinstance(x: Any, kind: Any, /) -> bool:
    return isinstance(x, kind) or (isinstance(x, SYMBOLIC) and isinstance(x.node.pytype(), kind))


def _extreme(real: Callable[..., Any], symbolic: Callable[..., Any]) -> Callable[..., Any]:
    def extreme(*args: Any, **kwargs: Any) -> Any:
        are_ints = len(args) > 1 and all(type(x) in (int, torch.SymInt) for x in args)
        if are_ints and not kwargs and torch.SymInt in map(type, args):
            return functools.reduce(symbolic, args)
        return real(*args, **kwargs)

    return extreme


def _sqrt(x: Any, /) -> Any:
    return sym_sqrt(x) if isinstance(x, SYMBOLIC) else _SQRT(x)


class _ActsAsType(type):
    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        if cls is not _Type:
            return super().__call__(*args, **kwargs)
        if len(args) != 1:
            return type(*args, **kwargs)
        if (kind := type(x := args[0])) is Traced:
            return torch.nn.Parameter if isinstance(x, torch.nn.Parameter) else torch.Tensor
        return x.node.pytype if kind in SYMBOLIC else _Type if kind is type else kind

    def __instancecheck__(cls, x: Any) -> bool:
        return isinstance(x, type) if cls is _Type else super().__instancecheck__(x)

    def __subclasscheck__(cls, kind: type) -> bool:
        return issubclass(kind, type) if cls is _Type else super().__subclasscheck__(kind)

    def __getitem__(cls, item: Any) -> Any:
        return type[item]


class _Type(type, metaclass=_ActsAsType):
    """For `type(x) is torch.Tensor`. It is a class, since code also uses `type` as one."""


def _in_this_thread(real: Callable[..., Any], traced: Callable[..., Any]) -> Callable[..., Any]:
    thread = threading.current_thread()
    return lambda *args, **kwargs: (traced if threading.current_thread() is thread else real)(
        *args, **kwargs
    )


@contextmanager
def standing_in(
    tracer: Tracer, names: Iterable[tuple[dict[str, Any], str]], replaced: Mapping[Any, Any]
) -> Iterator[None]:
    """`names` are the global names that the code uses, each with the scope that it looks in.

    `replaced` has more stand-ins, for this thread alone.
    """
    own = {
        torch.cond: functools.partial(control_flow.cond, tracer),
        torch.while_loop: functools.partial(control_flow.while_loop, tracer),
        **replaced,
    }
    stand_ins: dict[Any, Any] = {
        len: _len,
        type: _Type,
        isinstance: _isinstance,
        max: _extreme(max, torch.sym_max),
        min: _extreme(min, torch.sym_min),
        _SQRT: _sqrt,
        **{real: _in_this_thread(real, traced) for real, traced in own.items()},
    }
    by_id = {id(real): stand_in for real, stand_in in stand_ins.items()}
    with ExitStack() as undo:
        for scope, name in (*_ATTRIBUTES, *names):
            if stand_in := by_id.get(id(scope.get(name, vars(builtins).get(name)))):
                restore = (
                    (scope.__setitem__, name, scope[name]) if name in scope else (scope.pop, name)
                )
                undo.callback(*restore)
                scope[name] = stand_in
        yield
