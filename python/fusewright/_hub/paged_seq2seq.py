"""An encoder-decoder over paged caches, with the ports of src/saved/decoder_ports.h.

As in paged_decoder.py, the decoder reads all the sequences' new tokens as one row. Such models take
no positions from outside, so what depends on positions is tabulated ahead, by running the model,
and is then looked up for each token.

Both entries run the whole decoder. What the replaced attention does not read is dead code: in
`Decoding` the projections of the source, and in `Encoding` all but those.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import Any, NoReturn, TypeAlias

import torch
from torch import Tensor, nn
from transformers.modeling_outputs import BaseModelOutput
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

from fusewright._base.errors import UnsupportedError
from fusewright._frontends.direct.signature import Dim
from fusewright._hub.kv_pages import Cache, LayerPages, attend_to_pages, empty_pages, in_pages
from fusewright._hub.recipe import Inputs
from fusewright._hub.tokens import some_tokens
from fusewright._native import PAGE_LENGTH
from fusewright._torch.ops.paged_attention import CROSS_ATTENTION

Front: TypeAlias = Callable[..., tuple[Tensor, Tensor]]
"""From the model and the encoder's inputs to its hidden states, and each row's length."""
_Attention: TypeAlias = Callable[[Tensor, Tensor, Tensor, dict[str, Any]], Tensor | None]
"""From q, k, v and the options to the result, or to None if that does not matter."""

_IMPLEMENTATION = "fusewright_sources"
_UNSUPPORTED = {"softcap": "capped scores", "s_aux": "sinks", "sliding_window": "a window"}


@dataclass(frozen=True)
class _Layer:
    """One call of attention in the decoder."""

    is_cross: bool
    widths: tuple[int, int, int]
    """The heads of its keys and values, and the features of each."""
    bias: int | None
    """The number of its table of biases."""


class _Enough(Exception):
    """Ends a pass of the model early."""


@contextmanager
def _attending(model: Any, attention: _Attention) -> Iterator[None]:
    def attend(_: nn.Module, q: Tensor, k: Tensor, v: Tensor, mask: Any, **options: Any) -> Any:
        result = attention(q, k, v, options | {"mask": mask})
        if result is None:
            result = q.new_zeros(q.shape[0], q.shape[2], q.shape[1], v.shape[3])
        return result, None

    config = model.get_decoder().config
    before, config._attn_implementation = config._attn_implementation, _IMPLEMENTATION
    ALL_ATTENTION_FUNCTIONS[_IMPLEMENTATION] = attend
    try:
        yield
    finally:
        ALL_ATTENTION_FUNCTIONS.pop(_IMPLEMENTATION)
        config._attn_implementation = before


def _decode(model: Any, tokens: Tensor, source: Any, attention: _Attention) -> Tensor:
    encoded = BaseModelOutput(last_hidden_state=source)
    with _attending(model, attention):
        logits: Tensor = model(
            encoder_outputs=encoded, decoder_input_ids=tokens, use_cache=False
        ).logits
    return logits


@torch.no_grad()
def _survey(model: Any, source: Tensor, capacity: int) -> tuple[list[_Layer], list[Tensor]]:
    """The decoder's layers, and their distinct biases: [heads, distance from the key]."""
    layers: list[_Layer] = []
    biases: list[Tensor] = []

    def note(q: Tensor, k: Tensor, v: Tensor, options: dict[str, Any]) -> None:
        for name, extra in (_UNSUPPORTED | {"mask": "a mask of its own"}).items():
            if options.get(name) is not None:
                raise UnsupportedError(f"its decoder's attention has {extra}")
        is_cross, bias, number = k.shape[2] == 1, options.get("position_bias"), None
        if bias is not None and bias.any():
            if is_cross or not torch.equal(bias[..., 1:, 1:], bias[..., :-1, :-1]):
                raise UnsupportedError("its attention has a bias that is not one of distances")
            table = bias[0, :, :, 0].contiguous()
            number = next((i for i, x in enumerate(biases) if torch.equal(x, table)), len(biases))
            biases[number : number + 1] = [table]
        layers.append(_Layer(is_cross, (k.shape[1], k.shape[3], v.shape[3]), number))

    _decode(model, some_tokens(model, 1, 2), source, note)
    if biases:  # only now is a long pass worth its time
        del layers[:], biases[:]
        _decode(model, some_tokens(model, 1, capacity), source, note)
    if {layer.is_cross for layer in layers} != {False, True}:
        raise UnsupportedError("its decoder's attention cannot be replaced")
    return layers, biases


@torch.no_grad()
def _position_tables(model: Any, source: Tensor, capacity: int) -> dict[str, Tensor]:
    """The decoder's modules that give a row for each position, whatever the text, by name."""

    def stop(*_: Any) -> NoReturn:
        raise _Enough

    def outputs(tokens: Tensor) -> dict[str, Any]:
        seen: dict[str, Any] = {}
        with ExitStack() as hooks, suppress(_Enough):
            for name, part in model.get_decoder().named_modules():
                hook = part.register_forward_hook(
                    lambda _, __, y, name=name: seen.update({name: y})
                )
                hooks.enter_context(hook)
            _decode(model, tokens, source, stop)
        return seen

    first, second = map(outputs, some_tokens(model, 2, capacity).split(1))
    return {
        name: x
        for name, x in first.items()
        if isinstance(x, Tensor)
        and x.shape[:-1] in ((capacity,), (1, capacity))
        and torch.equal(x, second[name])
    }


class Decoding(nn.Module):
    """Writes the tokens' keys and values to their places, and returns the wanted rows of logits."""

    def __init__(self, model: Any, width: int, capacity: int, dtype: torch.dtype) -> None:
        """`width` is that of the encoder's hidden states."""
        super().__init__()
        self.model, self.dtype, self._source = model, dtype, torch.zeros(1, 1, width)
        self.layers, self._biases = _survey(model, self._source, capacity)
        self._tables = _position_tables(model, self._source, capacity)

    def forward(
        self,
        input_ids: Tensor,
        positions: Tensor,
        starts: Tensor,
        lengths: Tensor,
        wanted: Tensor,
        places: Tensor,
        tables: Tensor,
        caches: list[LayerPages],
        source_starts: Tensor,
        source_lengths: Tensor,
        source_table: Tensor,
    ) -> dict[str, Tensor]:
        distances = positions[0, :, None] - torch.arange(tables.shape[2] * PAGE_LENGTH)
        biases = [table[:, distances.clamp(0, table.shape[1] - 1)] for table in self._biases]
        calls = zip(self.layers, caches, strict=True)

        def attend(q: Tensor, k: Tensor, v: Tensor, options: dict[str, Any]) -> Tensor:
            layer, pages = next(calls)
            keys, values = Cache(pages[0], is_transposed=True), Cache(pages[1], is_transposed=False)
            scaling = options.get("scaling")
            if layer.is_cross:
                runs = source_starts, source_lengths, source_table
                return attend_to_pages(
                    q, keys.read(), values.read(), scaling, runs, CROSS_ATTENTION
                )
            written = keys.append(k, places[0]), values.append(v, places[0])
            bias = None if layer.bias is None else biases[layer.bias]
            return attend_to_pages(q, *written, scaling, (starts, lengths, tables[0]), 0, bias)

        head = self.model.get_output_embeddings()
        with self._at(positions[0]), head.register_forward_pre_hook(lambda _, x: x[0][:, wanted]):
            return {"logits": _decode(self.model, input_ids, self._source, attend)[0].float()}

    @contextmanager
    def _at(self, positions: Tensor) -> Iterator[None]:
        with ExitStack() as undo:
            for name, table in self._tables.items():
                attributes = vars(self.model.get_decoder().get_submodule(name))
                rows = table.index_select(-2, positions)
                attributes["forward"] = lambda *_, rows=rows, **__: rows
                undo.callback(attributes.pop, "forward")
            yield

    def metadata(self) -> dict[str, str]:
        windows = (
            str(CROSS_ATTENTION if layer.is_cross else 0)
            for layer, (keys, values) in zip(self.layers, self._empty_caches(), strict=True)
            for _ in keys + values
        )
        return {"fusewright.kv_windows": " ".join(windows)}

    def inputs(self) -> Inputs:
        tokens, slots, runs = (Dim(name, min=1) for name in ("sequence", "slots", "runs"))
        own, source = ({0: Dim(name, min=1)} for name in ("pages", "source_pages"))
        shapes: dict[str, Sequence[tuple[Any, int] | int]] = {
            "input_ids": [1, (tokens, 3)],
            "positions": [1, (tokens, 3)],
            "starts": [(slots + 1, 3)],
            "lengths": [(slots, 2)],
            "wanted": [(Dim("rows", min=1), 2)],
            "places": [1, (tokens, 3)],
            "tables": [1, (slots, 2), (Dim("longest", min=1), 2)],
            "caches": [],
            "source_starts": [(runs + 1, 3)],
            "source_lengths": [(runs, 2)],
            "source_table": [(runs, 2), (Dim("longest_source", min=1), 2)],
        }
        example: dict[str, Any] = {
            name: torch.zeros([x if isinstance(x, int) else x[1] for x in shape], dtype=torch.int64)
            for name, shape in shapes.items()
        }
        axes: dict[str, Any] = {
            name: {axis: x[0] for axis, x in enumerate(shape) if not isinstance(x, int)}
            for name, shape in shapes.items()
        }
        example["caches"] = self._empty_caches()
        axes["caches"] = [
            tuple([source if layer.is_cross else own] * len(each) for each in pages)
            for layer, pages in zip(self.layers, example["caches"], strict=True)
        ]
        return Inputs(example, {}, axes)

    def _empty_caches(self) -> list[LayerPages]:
        return [empty_pages(*layer.widths, self.dtype) for layer in self.layers]


class Encoding(nn.Module):
    """Returns the sources' lengths, and the pages of their keys and values for each layer."""

    def __init__(self, decoding: Decoding, front: Front) -> None:
        super().__init__()
        self.model, self._front = decoding.model, front
        self._layers, self._dtype = decoding.layers, decoding.dtype

    def forward(self, **inputs: Tensor) -> dict[str, Any]:
        source, lengths = self._front(self.model, **inputs)
        layers, pages = iter(self._layers), []

        def keep(q: Tensor, k: Tensor, v: Tensor, options: dict[str, Any]) -> None:
            if next(layers).is_cross:
                pages.append(in_pages(k, v, self._dtype))

        _decode(self.model, lengths.new_zeros(source.shape[0], 1), source, keep)
        return {"lengths": lengths, "pages": pages}
