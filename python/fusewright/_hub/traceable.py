"""Settings under which a transformers model computes the same, in a form that can be compiled."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from torch import Tensor, nn
from transformers import PreTrainedModel


@contextmanager
def traceable(module: nn.Module) -> Iterator[None]:
    """Apply the settings temporarily, so that the check runs the model as the library loaded it."""
    with ExitStack() as undo:
        for part in module.modules():
            # The default for a mixture of experts is a loop, in which no weight is packed.
            if isinstance(part, PreTrainedModel):
                undo.callback(part.set_experts_implementation, part.get_experts_implementation())
                part.set_experts_implementation("batched_mm")
            # Dynamic RoPE branches on the positions' values, to rescale beyond the model's maximum
            # length. No exported program takes that many tokens.
            if vars(part).get("rope_type") == "dynamic":
                undo.callback(vars(part).update, rope_type="dynamic")
                vars(part).update(rope_type="default")
            # A pooling that leaves out the prompt branches on the mask's values, for a shortcut.
            if not getattr(part, "include_prompt", True):
                undo.callback(delattr, part, "_exclude_prompt_from_mask")
                vars(part).update(_exclude_prompt_from_mask=_without_prompt)
        yield


def _without_prompt(mask: Tensor, length: int) -> Tensor:
    return mask * (mask.cumsum(1) > length)
