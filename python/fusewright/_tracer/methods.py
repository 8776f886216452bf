"""The functions of tensors that do their work without an op, or ask for a size's value."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from fusewright._torch.private import pytree, tensor_of_symbols
from fusewright._tracer.numbers import SYMBOLIC
from fusewright._tracer.refusals import RecordsGradients, Untraceable
from fusewright._tracer.tensors import Traced

_DATA: Any = Tensor.data
_GRAD: Any = Tensor.grad
_HISTORY: Any = (Tensor.is_leaf, Tensor.grad_fn, Tensor.retains_grad)
_READS_HISTORY = [x.__get__ for x in _HISTORY]
_INDEXING = (Tensor.__getitem__, Tensor.__setitem__)
_SIGNED = (torch.int8, torch.int16, torch.int32, torch.int64)
_MOST_LISTED = 1024

_UNTRACEABLE: dict[Any, str] = {
    **dict.fromkeys([Tensor.numpy, Tensor.__array__], "it turns a tensor into a NumPy array"),
    **dict.fromkeys(
        [Tensor.data_ptr, Tensor.untyped_storage, Tensor.storage, Tensor.__dlpack__],
        "it reads a tensor's memory",
    ),
    **dict.fromkeys(
        [Tensor.apply_, Tensor.map_, Tensor.__reduce_ex__, Tensor.__deepcopy__],
        "it hands a tensor's elements to Python",
    ),
}


class Methods(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self._data_reads: list[tuple[Tensor, Tensor]] = []

    def __torch_function__(
        self, func: Any, types: Sequence[type], args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if func in _INDEXING:
            x, index, *value = args
            items = [*map(_as_number, index if isinstance(index, tuple) else (index,))]
            if any(isinstance(item, torch.SymInt) for item in items):
                args = *_selected(x, items), *value
        elif func in (torch.tensor, torch.as_tensor, Tensor.new_tensor):
            return _tensor(func, *args, **kwargs)
        elif func is Tensor.tolist:
            return _listed(args[0])
        elif func is Tensor.__format__ and isinstance(
            number := _as_number(args[0]), int | torch.SymInt
        ):
            return format(int(number), *args[1:])  # it may be making a key
        elif func in (Tensor.__repr__, Tensor.__format__):
            return Traced.TEXT
        elif func in _UNTRACEABLE:
            raise Untraceable(_UNTRACEABLE[func])
        elif func in (_GRAD.__get__, _GRAD.__set__) and _is_argument(args[0]):
            raise Untraceable("it uses an argument's .grad")
        elif func in _READS_HISTORY and _is_argument(args[0]) and args[0].requires_grad:
            raise Untraceable("it asks how an argument was computed")
        elif func is Tensor.requires_grad_ and _is_argument(args[0]):
            return _keep_flag(*args, **kwargs)
        elif func == _DATA.__get__:
            self._data_reads.append((args[0], data := args[0].detach()))
            return data
        elif func == _DATA.__set__:
            return self._check_assignment(*args)
        return func(*args, **kwargs)

    def _check_assignment(self, x: Tensor, value: Tensor) -> None:
        """`x.data += y` is allowed, since it assigns what it has just read and changed in place."""
        if value is not x and not any(x is a and value is b for a, b in self._data_reads):
            raise Untraceable(
                "the function assigns to a tensor's .data, which cannot be traced: use copy_"
            )


def _is_argument(x: Tensor) -> bool:
    return isinstance(x, Traced) and x._storage.placeholder is not None and not x._views


def _keep_flag(x: Tensor, requires_grad: bool = True) -> Tensor:
    if requires_grad == x.requires_grad:
        return x
    raise (
        RecordsGradients if requires_grad else Untraceable("it clears an argument's requires_grad")
    )


def _tensor(func: Any, *args: Any, **kwargs: Any) -> Any:
    data: Any = args[-1] if args else kwargs.get("data")
    is_nested = isinstance(data, list | tuple)
    kinds = (*SYMBOLIC, Tensor) if is_nested else SYMBOLIC
    if not pytree.tree_any(lambda x: isinstance(x, kinds), [*data] if is_nested else data):
        return func(*args, **kwargs)
    kwargs.pop("data", None)
    if func is Tensor.new_tensor:
        kwargs = {"dtype": args[0].dtype, "device": args[0].device} | kwargs
    return tensor_of_symbols(data, **kwargs)  # type: ignore[no-untyped-call]


def _listed(x: Tensor) -> Any:
    if int(x.numel()) > _MOST_LISTED:
        raise Untraceable(f"it turns a tensor of over {_MOST_LISTED} elements into a list")
    return [*map(_listed, x.unbind())] if x.dim() else x.item()


def _as_number(item: Any) -> Any:
    is_one_index = isinstance(item, Tensor) and item.dim() == 0 and item.dtype in _SIGNED
    return item.item() if is_one_index else item


def _selected(x: Tensor, items: Sequence[Any]) -> tuple[Tensor, tuple[Any, ...]]:
    """Select at the symbolic ints, and return the other indices. Eager also selects first."""
    spare = x.dim() - sum(map(_axes_of, items))
    if spare < 0:
        raise IndexError(f"too many indices for tensor of dimension {x.dim()}")
    axis, others = 0, []
    for item in items:
        if isinstance(item, torch.SymInt):
            x = x.select(axis, item)
        else:
            others.append(item)
            axis += spare if item is ... else _axes_of(item)
    return x, tuple(others)


def _axes_of(item: Any) -> int:
    if item is None or item is ...:
        return 0
    if isinstance(item, slice | torch.SymInt):
        return 1
    index = item if isinstance(item, Tensor) else torch.as_tensor(item)
    return index.dim() if index.dtype in (torch.bool, torch.uint8) else 1
