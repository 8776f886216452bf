"""A model's generation settings, as a file holds them."""

from typing import Any

from fusewright._base.errors import UnsupportedError
from fusewright._tasks.search import SETTINGS

# They change nothing in the text.
_IDLE = ("use_cache", "cache_implementation", "num_return_sequences")
# These have no default among transformers' own.
_UNSET = ("guidance_scale", "top_h", "sequence_bias", "watermarking_config")


def end_tokens(config: Any) -> list[int]:
    ends = config.eos_token_id
    return [] if ends is None else ends if isinstance(ends, list) else [ends]


def generation_settings(config: Any) -> dict[str, Any]:
    """Raises UnsupportedError for one that would change the text, and is not implemented."""
    given = {name: value for name, value in vars(config).items() if value is not None}
    for name, default in (config._get_default_generation_params() | dict.fromkeys(_UNSET)).items():
        is_idle = name in _IDLE or name.startswith(("output_", "return_"))
        if name not in SETTINGS and not is_idle and given.get(name, default) != default:
            raise UnsupportedError(f"its generation settings have {name}, which is not implemented")
    settings = {name: given[name] for name in (*SETTINGS, "stop_strings") if name in given}
    return settings | {"eos_token_id": end_tokens(config)}
