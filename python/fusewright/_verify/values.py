"""A call's observable values, each under a label, and exact copies of tensors."""

from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias, TypeGuard

import numpy as np
import torch
from torch import Tensor, UntypedStorage

from fusewright._torch.private import neg_view, pytree

Values: TypeAlias = dict[str, Any]

# A call's values, or the exception that it raised.
Outcome: TypeAlias = Values | Exception


def labelled(label: str, tree: Any) -> Values:
    """The tensors and plain values in containers, and in objects such as a KV cache."""
    return dict(_leaves(label, tree, set()))


def _leaves(label: str, tree: Any, entered: set[int]) -> Iterator[tuple[str, Any]]:
    for path, leaf in pytree.tree_flatten_with_path(tree)[0]:
        name = label + pytree.keystr(path)
        if isinstance(leaf, Tensor | int | float | complex | str | None):
            yield name, leaf
        elif isinstance(leaf, np.ndarray | np.generic) and leaf.dtype.kind in "biufc":
            yield name, torch.from_numpy(np.array(leaf))
        elif hasattr(leaf, "__dict__") and not callable(leaf) and id(leaf) not in entered:
            entered.add(id(leaf))
            for attribute, value in vars(leaf).items():
                yield from _leaves(f"{name}.{attribute}", value, entered)


def is_plain(x: object) -> TypeGuard[Tensor]:
    """Whether `x` is a dense CPU tensor, which its storage, dtype and strides fully describe."""
    return (
        isinstance(x, Tensor)
        and type(x).__torch_dispatch__ is Tensor.__torch_dispatch__
        and x.layout == torch.strided
        and x.is_cpu
        and not (x.is_nested or x.is_quantized)
    )


def elements(storage: UntypedStorage, dtype: torch.dtype) -> Tensor:
    return torch.empty(0, dtype=dtype, device="cpu").set_(storage)


def viewed_like(x: Tensor, flat: Tensor) -> Tensor:
    """A view of `flat` with the layout of `x`."""
    view = flat.as_strided(x.shape, x.stride(), x.storage_offset())
    view = view.conj() if x.is_conj() else view
    return neg_view(view) if x.is_neg() else view


def copies(values: Sequence[Any]) -> list[Any]:
    """Detached copies, with the same strides, offsets and aliasing."""
    storages: dict[UntypedStorage, UntypedStorage] = {}

    def copy(x: Any) -> Any:
        if not is_plain(x):
            return detached(x)
        if (storage := x.untyped_storage()) not in storages:
            storages[storage] = storage.clone()
        return viewed_like(x, elements(storages[storage], x.dtype)).detach()

    by_identity = {id(x): copy(x) for x in values}
    return [by_identity[id(x)] for x in values]


def detached(x: Any) -> Any:
    return x.detach().clone() if isinstance(x, Tensor) else x
