"""Adapters, such as LoRA, which are merged into their base model's weights."""

from typing import Any, cast

import torch
from torch import nn

from fusewright._base.errors import InvalidInputError, UnsupportedError
from fusewright._hub.tokens import some_tokens

TASKS_OF_ADAPTERS = {
    "CAUSAL_LM": "text-generation",
    "QUESTION_ANS": "question-answering",
    "SEQ_CLS": "text-classification",
    "TOKEN_CLS": "token-classification",
}
_TOLERANCE = 1e-3


@torch.no_grad()
def merge(model: Any, name: str, subfolder: str) -> list[str]:
    """Returns the names of the modules that the adapter replaces whole, such as a new head."""
    try:
        from peft.tuners.tuners_utils import BaseTunerLayer
        from peft.utils import AuxiliaryTrainingWrapper
    except ModuleNotFoundError as error:
        raise UnsupportedError("it is an adapter, which needs peft: pip install peft") from error
    if not model._hf_peft_config_loaded:  # it is, if the base model lies in the same folder
        _load(model, name, subfolder)
    expected, replaced = _answer(model.eval()), []

    for path, module in reversed(list(model.named_modules())):
        if isinstance(module, AuxiliaryTrainingWrapper):
            replaced.append(path)
            plain = module.unload_and_optionally_merge_module(True, False, None)
            model.set_submodule(path, plain)
        elif isinstance(module, BaseTunerLayer):
            _untie(module.get_base_layer())
            module.merge()
            model.set_submodule(path, cast(Any, module).base_layer)
    model._hf_peft_config_loaded = False

    if (_answer(model) - expected).abs().max() > _TOLERANCE * expected.abs().max():
        raise UnsupportedError("merging the adapter into the weights changes the model's answers")
    return replaced


def _load(model: Any, name: str, subfolder: str) -> None:
    loading = model.load_adapter(name, adapter_kwargs={"subfolder": subfolder})
    if missing := sorted(loading.missing_keys):
        raise InvalidInputError(f"the adapter has no {missing[0]}")
    if unused := sorted(loading.unexpected_keys):
        raise InvalidInputError(f"a {type(model).__name__} has no place for its {unused[0]}")


def _untie(layer: nn.Module) -> None:
    """Merging must not change another layer that has the same weight."""
    for name, weight in layer.named_parameters(recurse=False):
        setattr(layer, name, nn.Parameter(weight.clone(), requires_grad=False))


def _answer(model: Any) -> torch.Tensor:
    if model.main_input_name != "input_ids" or model.config.is_encoder_decoder:
        return torch.zeros(1)
    first: torch.Tensor = model(input_ids=some_tokens(model, 1, 3))[0]
    return first
