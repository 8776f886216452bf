"""The float copy of a quantized weight. A write to it could not reach the codes, so it raises."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fusewright._torch.ops.unwritten import refuse_write
from fusewright._torch.private import base_getter, pytree, version_of


def read_only(compute: Callable[[], Tensor]) -> Tensor:
    """What `compute` returns, guarded against writes."""
    if torch.compiler.is_compiling():
        copy = compute()
        if torch.compiler.is_exporting():  # a .pt2 file must load without this package
            return copy
        torch.ops.fusewright.check_unwritten.default(copy)
        # The subclass guards the copy beyond a graph break.
        return copy.as_subclass(ReadOnly) if torch.compiler.is_dynamo_compiling() else copy
    with torch.inference_mode(False):  # an inference tensor has no version counter
        copy = compute()
        return copy.as_subclass(ReadOnly) if type(copy) is Tensor else copy


class ReadOnly(nn.Parameter):
    """A read-only tensor. Its views are read-only too, and other results are plain tensors.

    It is a Parameter, as the float weight was, because `assert_close` compares only related types.
    """

    @property
    def _is_param(self) -> bool:
        return False

    @_is_param.setter
    def _is_param(self, _: bool) -> None:
        """`nn.Parameter(weight)` sets this on its result, which becomes an ordinary parameter."""
        self.__class__ = nn.Parameter  # type: ignore[assignment]

    @classmethod
    def __torch_function__(
        cls,
        func: Callable[..., Any],
        types: Sequence[type],
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        leaves = pytree.tree_leaves((args, kwargs))
        guarded = [x for x in leaves if isinstance(x, cls)]
        if func == _SET_DATA and any(x is args[0] for x in guarded):
            refuse_write()
        if torch.compiler.is_dynamo_compiling():
            for x in guarded:
                _unguarded(torch.ops.fusewright.check_unwritten.default, x)
            return _unguarded(func, *args, **kwargs)

        def call() -> Any:
            # The version counter sees every kind of write: methods, `out=`, indexing, foreach ops.
            before = list(map(version_of, guarded))
            result = func(*args, **kwargs)
            if list(map(version_of, guarded)) != before:
                refuse_write()
            if func == base_getter:  # a guarded base would have a base in turn, without end
                return result
            if isinstance(result, np.ndarray) and guarded:
                result.flags.writeable = result.flags.owndata
            if type(result) in (tuple, list):
                return type(result)(_guard_view(x, guarded) for x in result)
            return _guard_view(result, guarded)

        return _unguarded(call)

    def __repr__(self) -> str:  # type: ignore[override]
        return repr(self._plain())

    def __format__(self, specification: str) -> str:
        return format(self._plain(), specification)

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        return self._plain().__deepcopy__(memo)  # type: ignore[no-any-return]

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self._plain().__reduce_ex__(protocol)

    def _plain(self) -> Tensor:
        return self.as_subclass(Tensor).detach()


_SET_DATA = Tensor.data.__set__  # type: ignore[attr-defined]


def _unguarded(func: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Calling through the base class keeps `func` from dispatching back to ReadOnly."""
    return Tensor.__torch_function__(func, (), args, kwargs)  # type: ignore[no-untyped-call]


def _guard_view(result: Any, guarded: Sequence[Tensor]) -> Any:
    if type(result) is not Tensor or result.layout != torch.strided or result.is_nested:
        return result
    is_view = any(result.untyped_storage() is x.untyped_storage() for x in guarded)
    return result.as_subclass(ReadOnly) if is_view else result
