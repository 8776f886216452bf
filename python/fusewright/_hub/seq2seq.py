"""Exporting a model that makes one text of another, such as T5 or BART."""

import json
from functools import partial
from typing import Any

import torch
from torch import Tensor

from fusewright._base.errors import InvalidInputError, UnsupportedError
from fusewright._frontends.direct.signature import Dim
from fusewright._hub import lengths
from fusewright._hub.encoder_decoder import EncoderDecoder, Sources
from fusewright._hub.recipe import Inputs, Recipe
from fusewright._hub.repository import Repository
from fusewright._hub.sample_texts import SampleTexts
from fusewright._hub.tasks import SEQ2SEQ
from fusewright._hub.tokens import WrittenTokenizer, some_tokens
from fusewright._loaded.program import LoadedProgram
from fusewright._native import PAGE_LENGTH
from fusewright._tasks.seq2seq import SOURCE_ASSET, Seq2Seq

_CHECKED_TOKENS = 12


def prepare(repository: Repository, max_length: int | None, cache: str) -> Recipe:
    model, tokenizer = repository.load_for(SEQ2SEQ), repository.load_tokenizer()
    if tokenizer is None:
        raise InvalidInputError("it has no tokenizer")
    if not (written := WrittenTokenizer.of(tokenizer, None, for_batches=False)):
        raise UnsupportedError(f"a tokenizer.json cannot hold its {type(tokenizer).__name__}")
    limit = lengths.choose(model.get_encoder(), None, max_length)
    samples = SampleTexts(tokenizer, model)

    def cut(text: str) -> str:
        while limit and len(tokenizer(text)["input_ids"]) > limit and " " in text.strip():
            text = text.strip().rpartition(" ")[0]
        return text

    def sources(texts: list[str]) -> Sources:
        batch = tokenizer(texts, padding=True, padding_side="right", return_tensors="pt")
        theirs = {name: batch[name] for name in ("input_ids", "attention_mask")}
        return Sources(theirs, partial(_read, texts))

    texts = [*map(cut, [*samples.batch(), samples.of_length(PAGE_LENGTH)])]
    batches = [sources(texts), sources([samples.shortest()])]

    def answers(program: LoadedProgram) -> tuple[str, str]:
        most = min(_CHECKED_TOKENS, int(program.metadata["max_length"]) - 1)
        greedy: dict[str, Any] = {"max_new_tokens": most, "do_sample": False}
        [tokens] = model.generate(**sources(texts[:1]).theirs, **greedy, stop_strings=None)
        ours = Seq2Seq(program).generate(texts[0], **greedy, stop=())
        return ours, tokenizer.decode(tokens[1:], skip_special_tokens=True)

    ids = some_tokens(model, 2, 3)
    example = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
    inputs = Inputs(example, {0: Dim("batch", min=1), 1: Dim("source", min=1, max=limit)})
    assets = {
        SOURCE_ASSET: json.dumps({"max_length": limit, "tidies": _tidies(tokenizer)}).encode()
    }
    parts = EncoderDecoder(model, _front, inputs, batches, answers)
    return parts.recipe(max_length, cache, written.json, assets)


def _tidies(tokenizer: Any) -> bool:
    """Whether it takes out the spaces before punctuation. Some kinds ignore that setting."""
    ids = tokenizer("a . b , c ? d ! e ' f")["input_ids"]
    return bool(tokenizer.decode(ids) != tokenizer.decode(ids, clean_up_tokenization_spaces=False))


def _front(model: Any, input_ids: Tensor, attention_mask: Tensor) -> tuple[Tensor, Tensor]:
    """The padding must be on the right."""
    encoded = model.get_encoder()(input_ids=input_ids, attention_mask=attention_mask)
    return encoded.last_hidden_state, attention_mask.sum(1)


def _read(texts: list[str], program: LoadedProgram) -> dict[str, Any]:
    pipeline = Seq2Seq(program)
    return pipeline.tensors([pipeline.read(text) for text in texts])
