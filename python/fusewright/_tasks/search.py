"""A generation's settings, as `transformers` names them. src/saved/search.h follows them."""

from collections.abc import Mapping
from typing import Any

from fusewright import _native
from fusewright._base.errors import InvalidInputError
from fusewright._loaded.decoder import Sampling

SEARCH_ASSET = "search.json"
"""Has the model's own `SETTINGS`, and its `decoder_start_token_id`."""

SETTINGS: dict[str, Any] = {
    "bad_words_ids": [],
    "begin_suppress_tokens": [],
    "do_sample": False,
    "early_stopping": False,
    "eos_token_id": [],
    "forced_bos_token_id": None,
    "forced_eos_token_id": None,
    "length_penalty": 1.0,
    "max_length": None,
    "max_new_tokens": None,
    "min_length": 0,
    "min_new_tokens": None,
    "min_p": 0.0,
    "no_repeat_ngram_size": 0,
    "num_beams": 1,
    "renormalize_logits": False,
    "repetition_penalty": 1.0,
    "suppress_tokens": [],
    "temperature": 1.0,
    "top_k": 50,
    "top_p": 1.0,
}
"""Those of `transformers` that are implemented, with their defaults."""

_PENALTIES = ("presence_penalty", "frequency_penalty")
_OWN = ("seed", *_PENALTIES)
_STOPPING = {
    True: _native.Stopping.EARLY,
    False: _native.Stopping.LIKELY,
    "never": _native.Stopping.NEVER,
}


class Plan:
    """The settings of one call, checked, for prompts of one length."""

    def __init__(
        self,
        defaults: Mapping[str, Any],
        given: Mapping[str, Any],
        prompt_length: int,
        capacity: int,
        timestamps: tuple[int | None, int | None] = (None, None),
    ) -> None:
        """`timestamps` has the first token that is a time, and the latest start after that."""
        if unknown := given.keys() - {*SETTINGS, *_OWN}:
            raise InvalidInputError(f"{min(unknown)} is not one of {', '.join([*_OWN, *SETTINGS])}")
        given = {name: value for name, value in given.items() if value is not None}
        if "temperature" in given:  # whoever names one means to sample
            given = {"do_sample": True} | given
        s = {**SETTINGS, **defaults, **given}
        for name in ("max_length", "max_new_tokens", "num_beams"):
            if s[name] is not None and (type(s[name]) is not int or s[name] < 1):
                raise InvalidInputError(f"{name} is {s[name]!r}, expected 1 or more")
        wanted = prompt_length + s["max_new_tokens"] if s["max_new_tokens"] else s["max_length"]
        self.max_length: int = min(wanted or capacity, capacity)
        self.max_new_tokens = self.max_length - prompt_length
        self.is_limited_by_caller = self.max_length == wanted and bool(
            given.keys() & {"max_length", "max_new_tokens"}
        )
        self.end_tokens: list[int] = _listed(s["eos_token_id"])
        try:
            self.strategy = self._strategy(s, prompt_length, timestamps)
        except (TypeError, KeyError):
            raise InvalidInputError(f"a setting of {given} has the wrong type") from None
        self.strategy.check()

    def _strategy(
        self, s: Mapping[str, Any], prompt_length: int, timestamps: tuple[int | None, int | None]
    ) -> _native.Strategy:
        least = s["min_new_tokens"]
        bad_words = [
            run for run in s["bad_words_ids"] if len(run) != 1 or run[0] not in self.end_tokens
        ]
        constraints = _native.Constraints(
            end_tokens=self.end_tokens,
            min_length=s["min_length"] if least is None else prompt_length + least,
            max_length=self.max_length,
            no_repeat_ngram_size=s["no_repeat_ngram_size"],
            banned=bad_words + [[token] for token in s["suppress_tokens"]],
            banned_first=s["begin_suppress_tokens"],
            forced_first=_listed(s["forced_bos_token_id"]),
            forced_last=_listed(s["forced_eos_token_id"]),
            first_timestamp=timestamps[0],
            latest_start=timestamps[1],
        )
        drawn = ("temperature", "top_k", "top_p", "min_p", "seed") if s["do_sample"] else ()
        sampling = Sampling(
            **{x: s[x] for x in ("repetition_penalty", *_PENALTIES, *drawn) if x in s}
        )
        stopping = _STOPPING[s["early_stopping"]]
        return _native.Strategy(
            constraints,
            sampling._native(),
            s["num_beams"],
            s["length_penalty"],
            stopping,
            s["renormalize_logits"],
        )


def _listed(tokens: int | list[int] | None) -> list[int]:
    return [] if tokens is None else tokens if isinstance(tokens, list) else [tokens]
