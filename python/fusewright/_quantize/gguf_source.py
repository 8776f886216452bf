"""The weights of a GGUF model, by the names and in the layout that transformers has for them."""

from typing import Any

import gguf
import torch
from torch import Tensor, nn

from fusewright._base.errors import InvalidInputError, UnsupportedError
from fusewright._quantize.filling import Source, matrix_of
from fusewright._quantize.formats.codes import EXPERT_PARTS, concatenated, stacked
from fusewright._quantize.formats.ggml_blocks import FLOAT_TYPES, READERS
from fusewright._quantize.formats.gguf_file import StoredTensor
from fusewright._quantize.formats.gguf_model import GgufModel
from fusewright._quantize.layers import is_conv1d
from fusewright._quantize.packed import PackedWeight
from fusewright._quantize.tensors import Matrix

_ROWS_AT_ONCE = 2048  # whole panels. An embedding's codes at a byte each would take gigabytes.


class GgufSource(Source):
    def __init__(self, file: GgufModel, model: Any, activations: bool) -> None:
        super().__init__(file.name, activations)
        self._file, self._config = file, model.config
        self._prefix = f"{model.base_model_prefix}." * (model.base_model is model)
        architectures = {name: each for each, name in gguf.MODEL_ARCH_NAMES.items()}
        layers = model.config.num_hidden_layers
        self._names = gguf.get_tensor_name_map(architectures[file.architecture], layers)
        self._unread = set(file.tensors) - {"output.weight"}  # a model may have no head

    def _keys(self, name: str) -> list[str]:
        """The file's names for the tensors whose rows make this parameter."""
        layer, _, leaf = (self._prefix + name).rpartition(".")
        if layer.endswith(".experts") and leaf in EXPERT_PARTS:
            return [f"{self._names[f'{layer}.{part}']}.weight" for part in EXPERT_PARTS[leaf]]
        return [f"{self._names.get_name(layer) or layer}.{leaf}"]

    def has(self, name: str) -> bool:
        return all(key in self._file.tensors for key in self._keys(name))

    def value(self, name: str, module: nn.Module, like: Tensor) -> Tensor | Matrix:
        is_transposed = is_conv1d(module) and like.dim() == 2
        parts = self._parts(name, like.T.shape if is_transposed else like.shape)
        first = parts[0]
        rows = first.rows() if len(parts) == 1 else torch.cat([x.rows() for x in parts], -2)
        if first.type in READERS:
            matrix_of(name, module)
            return _packed(first, self._unpermuted(first.name, rows), like.dtype)
        values = self._unpermuted(first.name, rows.view(FLOAT_TYPES[first.type]))
        if self._file.architecture.startswith("gemma") and first.name.endswith("norm.weight"):
            values = values.float() - 1  # transformers adds it at each call
        return (values.T if is_transposed else values).to(like.dtype).contiguous()

    def _parts(self, name: str, shape: tuple[int, ...]) -> list[StoredTensor]:
        keys = self._keys(name)
        if len(keys) > 1:
            shape = (shape[0], shape[1] // len(keys), shape[2])
        parts: list[StoredTensor] = []
        for key in keys:
            if (part := self._file.tensors.get(key)) is None:
                raise InvalidInputError(f"{self.name} lacks {key}")
            if part.shape != shape:
                raise InvalidInputError(
                    f"{key} of {part.path} is {list(part.shape)}, expected {list(shape)}"
                )
            if parts and part.type != parts[0].type:
                raise UnsupportedError(
                    f"{keys[0]} is {parts[0].type} and {key} is {part.type}, but they must be "
                    f"of one type to make {name}"
                )
            parts.append(part)
        self._unread -= set(keys)
        return parts

    def _unpermuted(self, key: str, rows: Tensor) -> Tensor:
        """For a Llama, llama.cpp rotates pairs of neighbours, and transformers a head's halves."""
        if self._file.architecture != "llama" or key.split(".")[-2] not in ("attn_q", "attn_k"):
            return rows
        pairs = torch.unflatten(rows, 0, (-1, self._config.head_dim // 2, 2))
        return pairs.transpose(1, 2).flatten(0, 2)

    def finish(self, model: nn.Module) -> None:
        if self._unread:
            raise UnsupportedError(
                f"{self.name} has {min(self._unread)}, for which a {type(model).__name__} has no "
                f"place"
            )


def _packed(tensor: StoredTensor, rows: Tensor, dtype: torch.dtype) -> PackedWeight:
    name = f"{tensor.name} of {tensor.path}"
    if rows.dim() == 3:
        return stacked(name, [_packed(tensor, expert, dtype) for expert in rows])
    _, size = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[tensor.type]]
    pieces = torch.split(torch.unflatten(rows, 1, (-1, size)), _ROWS_AT_ONCE)
    return concatenated(name, [READERS[tensor.type](x).packed(name, dtype) for x in pieces])
