"""Keeping a transformers model's `quantization_config` in step with its layers.

A checkpoint without one would load as a float model, with unscaled codes as its weights.
"""

import copy
import functools
import sys
from typing import Any

from torch import nn

from fusewright._quantize import configs
from fusewright._quantize.packed import PackedWeight


def record(model: nn.Module) -> None:
    """Describe each transformers model within `model` in its config."""
    describe_on_saving()
    old = getattr(model, "config", None)
    if old is None or not hasattr(model, "save_pretrained"):
        for child in model.children():
            record(child)
        return
    new = _described_config(model)
    for module in model.modules():
        if vars(module).get("config") is old:
            module.config = new


def describe_on_saving() -> None:
    """Make `save_pretrained` describe the layers that the saved model has by then.

    That model may be a parent of the one that was quantized, or a part of it. A module does not
    know its parents, and transformers has no hook ahead of writing a config, so this wraps the
    method. A model with no quantized layer is saved as ever.
    """
    if modeling := sys.modules.get("transformers.modeling_utils"):
        _wrap_saving(modeling.PreTrainedModel)


@functools.cache
def _wrap_saving(base: Any) -> None:
    save = base.save_pretrained

    @functools.wraps(save)
    def save_pretrained(self: Any, *args: Any, **kwargs: Any) -> Any:
        if any(isinstance(x, PackedWeight) and x.words.dim() > 3 for x in self.modules()):
            kwargs["save_original_format"] = False  # it would cut packed stacks as it does floats
        own, self.config = self.config, _described_config(self)
        try:
            return save(self, *args, **kwargs)
        finally:
            self.config = own

    base.save_pretrained = save_pretrained


class _Description(dict[str, Any]):
    """A `quantization_config` that this module wrote, and so may remove."""


def _described_config(model: Any) -> Any:
    description = _Description(configs.write(model))
    config = copy.copy(model.config)  # other models may have been built from the same one
    if description["config_groups"]:
        config.quantization_config = description
    elif isinstance(getattr(config, "quantization_config", None), _Description):
        del config.quantization_config  # a float model that has a quantized one's config
    else:
        return model.config
    return config
