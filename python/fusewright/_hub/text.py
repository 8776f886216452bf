"""The inputs of a text encoder, and the trials that check its export."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import nn

from fusewright._frontends.direct.signature import Dim
from fusewright._hub import lengths
from fusewright._hub.recipe import Inputs, Recipe, Reference, Tensors, Trial
from fusewright._hub.sample_texts import SampleTexts
from fusewright._hub.tokens import Texts, WrittenTokenizer, some_tokens

_MOST_TOKENIZED = 2**18  # a second or two of a tokenizer's time


@dataclass(frozen=True)
class Method:
    """One of the library's methods from texts to outputs, such as `encode_query`."""

    name: str
    tokenize: Callable[[Texts], Mapping[str, Any]]
    answer: Callable[[Texts], Tensors]
    prompt: str = ""
    """The prefix that, by the file's metadata, its caller adds to each text."""


@dataclass(frozen=True)
class TextModel:
    transformer: Any
    tokenizer: Any
    max_length: int | None
    methods: Sequence[Method]
    """The default method comes first."""
    takes_singles: bool = True
    takes_pairs: bool = False
    per_token: bool = False
    suspect: str | None = None

    def recipe(self, module: nn.Module, metadata: dict[str, str]) -> Recipe:
        """`module` takes the tokenizer's tensors, and must return what the methods return."""
        longest = lengths.affordable(self.transformer, self.max_length)
        written = WrittenTokenizer.of(self.tokenizer, self.max_length, for_batches=True)
        # Special tokens make every text longer than one token, so synthetic ids are tried too.
        made_up = [self._made_up(1, 1), self._made_up(3, 12)]
        if not written:
            made_up.append(self._made_up(1, longest))
        trials = [Trial(batch, partial(module, **batch)) for batch in made_up]
        if written:
            trials += self._trials_of_text(written, longest)
        longest = max(trial.inputs["input_ids"].shape[1] for trial in trials)

        if self.max_length:
            metadata = metadata | {"max_length": str(self.max_length)}
        axes = {0: Dim("batch", min=1), 1: Dim("sequence", min=1, max=self.max_length)}
        return Recipe(
            module,
            Inputs(self._made_up(2, 7), axes),
            Reference(self.methods[0].name, trials, longest, self.per_token, self.suspect),
            metadata,
            written.json if written else None,
        )

    def _made_up(self, rows: int, length: int) -> Tensors:
        length = min(length, self.max_length or length)
        ids = some_tokens(self.transformer, rows, length)
        mask = (torch.arange(length) < length - torch.arange(rows)[:, None]).long()
        batch = {"input_ids": ids, "attention_mask": mask, "token_type_ids": torch.zeros_like(ids)}
        return self._inputs_among(batch)

    def _inputs_among(self, batch: Tensors) -> Tensors:
        has_types = (
            self.tokenizer is not None
            and "token_type_ids" in self.tokenizer.model_input_names
            and "token_type_ids" in inspect.signature(self.transformer.forward).parameters
        )
        return {name: x for name, x in batch.items() if has_types or name != "token_type_ids"}

    def _trials_of_text(self, written: WrittenTokenizer, longest: int) -> list[Trial]:
        """The token ids are compared right away, so that most refusals come before compiling."""
        samples, trials = SampleTexts(self.tokenizer, self.transformer), []
        overlong = samples.of_length(min(self.max_length or longest, _MOST_TOKENIZED) + 8)
        long = overlong if longest == self.max_length else self._cut(overlong, longest)
        for method in self.methods:
            short = self._batches([samples.shortest()]) + self._batches(samples.batch())
            extremes = self._batches([overlong]) + self._batches([samples.with_special_tokens()])
            for texts in short + extremes:
                prompted = _prompted(method.prompt, texts)
                written.require_same(prompted, method.tokenize(texts), method.name, self.suspect)
            is_usual = method is self.methods[0]
            for texts in short + self._batches([long])[:1] if is_usual else short[-1:]:
                inputs = self._inputs_among(written(_prompted(method.prompt, texts)))
                trials.append(Trial(inputs, partial(method.answer, texts)))
        return trials

    def _cut(self, text: str, tokens: int) -> str:
        [ids] = self.tokenizer([text], add_special_tokens=False)["input_ids"]
        room = tokens - self.tokenizer.num_special_tokens_to_add(pair=not self.takes_singles)
        return str(self.tokenizer.decode(ids[:room]))

    def _batches(self, texts: list[str]) -> list[Texts]:
        """Batches of single texts and of pairs. Without a padding token, each batch has one."""
        forms: list[Texts] = [texts] if self.takes_singles else []
        if self.takes_pairs and (self._has_room_for_pairs() or not forms):
            forms.append([(texts[-1][:40], text) for text in texts])
        if self.tokenizer.pad_token is None:
            return [form[i : i + 1] for form in forms for i in range(len(form))]
        return forms

    def _has_room_for_pairs(self) -> bool:
        types = self.tokenizer("", " ").get("token_type_ids") or [0]
        has_types = max(types) < (getattr(self.transformer.config, "type_vocab_size", 0) or 2)
        least: int = self.tokenizer.num_special_tokens_to_add(pair=True) + 2
        return has_types and least <= (self.max_length or least)


def _prompted(prompt: str, texts: Texts) -> Texts:
    return [f"{prompt}{text}" for text in texts] if prompt else texts
