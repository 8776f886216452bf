"""Filling a model on the meta device from a checkpoint, with its weights tied as they were."""

import re
from collections import defaultdict

from torch import Tensor, nn

from fusewright._base.errors import UnsupportedError
from fusewright._base.heap import trim_heap
from fusewright._quantize.experts import convert_experts, float_stacks
from fusewright._quantize.layers import convert, float_matrix
from fusewright._quantize.packed import PackedWeight
from fusewright._quantize.tensors import Activations, Matrix


class Source:
    """A checkpoint's tensors, by the model's names. Each is a copy, so the files may change."""

    def __init__(self, name: str, quantizes_inputs: bool) -> None:
        self.name, self.quantizes_inputs = name, quantizes_inputs

    def has(self, name: str) -> bool:
        raise NotImplementedError

    def value(self, name: str, module: nn.Module, like: Tensor) -> Tensor | Matrix:
        """What stands for `like`, a parameter or a buffer of `module`."""
        raise NotImplementedError

    def same(self, a: str, b: str) -> bool:
        """Whether two tied weights are one float tensor that was saved twice."""
        return False

    def activations(self, name: str, module: nn.Module, weight: Matrix) -> Activations | None:
        """The quantizer of a layer's input. Packed codes are fast only with integers."""
        if isinstance(weight, PackedWeight) and self.quantizes_inputs:
            return weight.activations()
        return None

    def finish(self, model: nn.Module) -> None:
        """Object to the tensors that were not read."""
        raise NotImplementedError


def matrix_of(name: str, module: nn.Module) -> Tensor:
    """The float weight, as [N, K] or [expert, N, K], that the quantized tensor `name` replaces."""
    leaf = name.rpartition(".")[2]
    matrix = float_matrix(module) if leaf == "weight" else float_stacks(module).get(leaf)
    if matrix is None:
        raise UnsupportedError(
            f"{name} is quantized, but is in a {type(module).__name__}: only the weights of "
            f"linear layers, convolutions, embeddings and experts may be"
        )
    return matrix


def fill(model: nn.Module, source: Source) -> None:
    def owner(name: str) -> nn.Module:
        return model.get_submodule(name.rpartition(".")[0])

    saved = model.state_dict().keys()
    optional = getattr(model, "_keys_to_ignore_on_load_missing", None) or ()
    for name, buffer in model.named_buffers():
        needed = name in saved and not any(re.search(each, name) for each in optional)
        if needed or source.has(name):
            value = source.value(name, owner(name), buffer)
            assert isinstance(value, Tensor)
            buffer.copy_(value)
    for name, module in list(model.named_modules()):
        if float_stacks(module):
            _fill_experts(source, name, module)
    # For each parameter, the modules that hold it, each with its names for it.
    ties: dict[nn.Parameter, dict[nn.Module, list[str]]] = defaultdict(dict)
    for name, parameter in model.named_parameters(remove_duplicate=False):
        if parameter.is_meta:
            ties[parameter].setdefault(owner(name), []).append(name)
    for parameter, holders in ties.items():
        _fill_tied(source, parameter, holders)
        trim_heap()
    source.finish(model)


def _fill_experts(source: Source, name: str, module: nn.Module) -> None:
    packed, leaves = {}, float_stacks(module)
    for leaf in leaves:
        like = module.get_parameter(leaf)
        value = source.value(f"{name}.{leaf}", module, like)
        if isinstance(value, Tensor):
            setattr(module, leaf, nn.Parameter(value, like.requires_grad))
        elif isinstance(value, PackedWeight):
            packed[leaf] = value
    if packed.keys() == leaves.keys():
        convert_experts(module, packed)
    elif packed:
        raise UnsupportedError(f"{name} has one projection in float and one quantized")


def _fill_tied(source: Source, like: nn.Parameter, holders: dict[nn.Module, list[str]]) -> None:
    """A module with its own stored tensor gets that one. The rest share the first."""
    stored = {m: n for m, names in holders.items() for n in names if source.has(n)}
    first = next(iter(stored.values()), next(iter(holders.values()))[0])
    loaded: dict[str, nn.Parameter | Matrix] = {}
    for module, names in holders.items():
        key = stored.get(module, first)
        if key != first and source.same(key, first):
            key = first
        tied = key in loaded
        if not tied:
            owner = next((m for m, name in stored.items() if name == key), module)
            read = source.value(key, owner, like)
            loaded[key] = (
                nn.Parameter(read, like.requires_grad) if isinstance(read, Tensor) else read
            )
        value = loaded[key]
        if isinstance(value, Matrix):
            matrix_of(names[0], module)
            is_table = isinstance(module, nn.Embedding)
            inputs = None if is_table else source.activations(names[0], module, value)
            convert(module, value, inputs, tied)
        else:
            for name in names:
                setattr(module, name.rpartition(".")[2], value)
