"""Text that a language model samples itself, which stands in for a calibration set."""

from typing import Any

import torch
from torch import Tensor, nn

from fusewright._base.progress import progress_bar
from fusewright._quantize.observers import evaluating

_SEQUENCES = 32
_LENGTH = 96


def language_model(model: nn.Module) -> Any:
    """The first decoder-only model of transformers in `model` that can generate text, or None."""
    for module in model.modules():
        candidate: Any = module
        can_generate = hasattr(type(module), "can_generate") and candidate.can_generate()
        reads_text = can_generate and candidate.main_input_name == "input_ids"
        if reads_text and not candidate.config.is_encoder_decoder:
            return module
    return None


def random_tokens(model: Any, sequences: int, length: int) -> Tensor:
    """Ids that are the same on every call. They are fewer if the model has few positions."""
    config = model.config.get_text_config()
    # Only half of the positions, since some models count them from an offset.
    room = (getattr(config, "max_position_embeddings", None) or 0) // 2
    shape = sequences, min(length, room) if room > 1 else length
    ids = torch.randint(config.vocab_size, shape, generator=torch.Generator().manual_seed(0))
    return ids.to(model.device)


def as_batch(ids: Tensor) -> dict[str, Any]:
    return {"input_ids": ids, "attention_mask": torch.ones_like(ids), "use_cache": False}


def sample(model: Any) -> Tensor:
    """Token ids, the same on every call. Half of the sequences start as a document does."""
    tokens, config = random_tokens(model, _SEQUENCES, _LENGTH), model.config.get_text_config()
    ids, length = tokens[:, :1].contiguous(), tokens.shape[1]
    first = getattr(config, "bos_token_id", None)
    if first is not None and 0 <= first < config.vocab_size:
        ids[::2] = first
    generator = torch.Generator().manual_seed(0)

    def draw(ids: Tensor, logits: Tensor) -> Tensor:
        """Greedy search then takes the drawn token."""
        advance()
        cumulative = logits.softmax(-1).cumsum(-1)
        chance = torch.rand(len(ids), 1, generator=generator).to(logits.device)
        token = torch.searchsorted(cumulative, chance).clamp(max=logits.shape[-1] - 1)
        return torch.full_like(logits, -torch.inf).scatter(-1, token, 0)

    # The model's own settings may ask for beams, stop strings or an assistant.
    own = model.generation_config
    model.generation_config = type(own)(
        eos_token_id=own.eos_token_id,
        pad_token_id=0,
        min_new_tokens=length - 1,
        max_new_tokens=length - 1,
    )
    try:
        with evaluating(model), progress_bar("sampling text", length - 1) as advance:
            mask = torch.ones_like(ids)
            text: Tensor = model.generate(ids, attention_mask=mask, logits_processor=[draw])
    finally:
        model.generation_config = own
    return text
