"""`accelerate`: a module whose `forward` is captured in place."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from types import MethodType
from typing import Any

from torch import nn

from fusewright._base.errors import InvalidInputError
from fusewright._base.fallback import Warner
from fusewright._base.options import Options
from fusewright._engine.compiled_graph import Watch
from fusewright._frontends.direct.captured import CapturedFunction


class _Forward(CapturedFunction):
    """A module's own attribute `forward`. That of a copy of the module runs the copy."""

    _takes_arrays = False  # the module itself decides what becomes of one

    def __init__(
        self,
        module: nn.Module,
        replaced: Callable[..., Any] | None,
        options: Options,
        watch: Watch | None,
        warner: Warner | None = None,
    ) -> None:
        """`replaced` is the attribute that the module had before, if it had one."""
        self._module, self.replaced = module, replaced
        super().__init__(
            replaced or MethodType(type(module).forward, module), options, watch, warner
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return _Forward, (self._module, self.replaced, self._options, self._watch)


def _install(
    module: nn.Module, options: Options, watch: Watch | None, warner: Warner | None = None
) -> None:
    replaced = vars(module).get("forward")
    vars(module)["forward"] = _Forward(module, replaced, options, watch, warner)
    if replaced is None:  # or else a shallow copy shares that attribute in eager too
        vars(module)["__reduce_ex__"] = partial(_reduce, module)


def _reduce(module: nn.Module, protocol: int) -> Any:
    """The module's own `__reduce_ex__`, by which even `copy.copy` makes a new `forward`."""
    reduced: Any = type(module).__reduce_ex__(module, protocol)
    if isinstance(reduced, str) or len(reduced) < 3 or not isinstance(reduced[2], dict):
        return reduced
    make, args, state, *rest = reduced
    state = {name: x for name, x in state.items() if name != "__reduce_ex__"}
    if not isinstance(forward := state.get("forward"), _Forward):
        return make, args, state, *rest
    del state["forward"]
    return _accelerated, (make, args, forward._options, forward._watch), state, *rest


def _accelerated(
    make: Callable[..., nn.Module], args: tuple[Any, ...], options: Options, watch: Watch | None
) -> nn.Module:
    """A module that has yet to get its state."""
    _install(module := make(*args), options, watch)
    return module


def accelerate(thing: Any, options: Options, watch: Watch | None) -> None:
    warner = Warner()
    restore(thing)
    for module in _entry_points(_model_in(thing)):
        _install(module, options, watch, warner)


def restore(thing: Any) -> None:
    for module in _model_in(thing).modules():
        if isinstance(forward := vars(module).get("forward"), _Forward):
            del vars(module)["forward"]
            vars(module).pop("__reduce_ex__", None)
            if forward.replaced:
                vars(module)["forward"] = forward.replaced


def _model_in(thing: Any) -> nn.Module:
    model = thing if isinstance(thing, nn.Module) else getattr(thing, "model", None)
    if not isinstance(model, nn.Module):
        raise InvalidInputError(
            f"got a {type(thing).__name__}, expected a module, or a pipeline whose `model` is one. "
            "For a function, use fusewright.compile"
        )
    return model


def _is_of(x: object, package: str) -> bool:
    return any(kind.__module__.partition(".")[0] == package for kind in type(x).__mro__)


def _entry_points(model: nn.Module) -> list[nn.Module]:
    """The modules that a method such as `generate` or `encode` may call on their own.

    One that is called within another's trace just becomes part of that.
    """
    pretrained = [
        x for x in model.modules() if _is_of(x, "transformers") and hasattr(x, "get_encoder")
    ]
    found = [*pretrained, *(x.get_encoder() for x in pretrained)]  # type: ignore[operator]
    if _is_of(model, "sentence_transformers"):  # its own forward deals in dicts of features
        return list(dict.fromkeys(found))
    if not pretrained and _has_other_methods(model):
        found += (x for x in model.children() if type(x).forward is not nn.Module.forward)
    return list(dict.fromkeys([model, *found]))


def _has_other_methods(model: nn.Module) -> bool:
    own = (
        kind
        for kind in type(model).__mro__
        if not kind.__module__.startswith(("torch.", "builtins"))
    )
    names = (name for kind in own for name, x in vars(kind).items() if callable(x))
    return any(name != "forward" and not name.startswith("_") for name in names)
