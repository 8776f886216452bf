"""Recurrent state that a language model keeps outside the caches of `transformers`.

Some models return a list of tensors, and take it back as the argument of the same name. Others
rebind attributes of their modules. Either is found by running the model, and starts as zeros.
"""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from torch import Tensor, nn

from fusewright._hub.tokens import some_tokens


class LooseState(nn.Module):
    """Its buffers hold the state between calls."""

    def __init__(self) -> None:
        super().__init__()
        self._rebound: dict[tuple[nn.Module, str], str] = {}
        self._returned: dict[str, list[str]] = {}

    def find(self, model: Any) -> None:
        """The model must have run before, so that what it sets only once is not taken for state."""
        before = _attributes(model)
        results = model(input_ids=some_tokens(model, 1, 2), use_cache=True)
        after, accepted = _attributes(model), inspect.signature(model.forward).parameters
        self._rebound = {
            place: self._hold(x) for place, x in after.items() if x is not before.get(place)
        }
        self._returned = {
            name: [self._hold(x) for x in tensors]
            for name, tensors in results.items()
            if name in accepted and isinstance(tensors, list | tuple)
            if all(isinstance(x, Tensor) for x in tensors)
        }

    @property
    def is_empty(self) -> bool:
        return not self._buffers

    def call(self, model: Any, **arguments: Any) -> Any:
        """Call the model from the state, and keep the state that it leaves."""
        given = {name: list(map(self._copy, own)) for name, own in self._returned.items()}
        with self._lent():
            results = model(**arguments, **given)
        for name, own in self._returned.items():
            for buffer, tensor in zip(own, results[name], strict=True):
                self.get_buffer(buffer).copy_(tensor)
        return results

    @contextmanager
    def _lent(self) -> Iterator[None]:
        before = {(module, name): vars(module)[name] for module, name in self._rebound}
        try:
            for (module, name), buffer in self._rebound.items():
                vars(module)[name] = self._copy(buffer)
            yield
            for (module, name), buffer in self._rebound.items():
                self.get_buffer(buffer).copy_(vars(module)[name])
        finally:
            for (module, name), value in before.items():
                vars(module)[name] = value

    def _hold(self, like: Tensor) -> str:
        self.register_buffer(name := f"state{len(self._buffers)}", like.new_zeros(like.shape))
        return name

    def _copy(self, buffer: str) -> Tensor:
        return self.get_buffer(buffer).clone()


def _attributes(model: nn.Module) -> dict[tuple[nn.Module, str], Tensor]:
    """The tensors that are neither parameters nor buffers."""
    return {
        (module, name): value
        for module in model.modules()
        for name, value in vars(module).items()
        if isinstance(value, Tensor)
    }
