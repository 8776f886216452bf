"""The entries of a text encoder, the assets of its pipeline, and the trials that check both."""

import inspect
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property, lru_cache, partial
from typing import Any

import torch
from torch import nn

from fusewright import _native
from fusewright._frontends.direct.signature import Dim
from fusewright._hub import check, lengths
from fusewright._hub.recipe import Entry, Inputs, Recipe, Reference, Tensors, Trial
from fusewright._hub.sample_texts import SampleTexts
from fusewright._hub.tokens import Texts, WrittenTokenizer, difference, require_same, some_tokens
from fusewright._loaded.program import LoadedProgram
from fusewright._tasks.encoders import ENCODER_ASSET, Encoder
from fusewright._tasks.reading import Item, Reader, Route
from fusewright._tasks.tokenizer import TOKENIZER_ASSET, Row, Tokenizer

_MOST_TOKENIZED = 2**18  # a second or two of a tokenizer's time


def route_of(tokenizer: Any, max_length: int | None) -> Route:
    """As a transformers tokenizer pads and truncates."""
    if tokenizer is None:
        return Route(max_length=max_length)
    return Route(
        max_length=max_length,
        truncation_side=tokenizer.truncation_side,
        padding_side=tokenizer.padding_side,
        pad_id=tokenizer.pad_token_id,
        pad_type=tokenizer.pad_token_type_id,
    )


@dataclass(frozen=True)
class Method:
    """One of the library's methods from texts to outputs, and the route that does the same."""

    name: str
    route: Route
    tokenize: Callable[[Texts], Mapping[str, Any]]
    answer: Callable[[Texts], Tensors]
    prompt_name: str | None = None


@dataclass(frozen=True)
class TextModel:
    """One entry of the file."""

    module: nn.Module
    """It takes the tokenizer's tensors, and must return what the methods return."""
    transformer: Any
    tokenizer: Any
    methods: Sequence[Method]
    takes_singles: bool = True
    takes_pairs: bool = False
    per_token: bool = False
    takes_offsets: bool = False
    """Whether it reads its texts end to end, and not as padded rows."""

    @property
    def name(self) -> str:
        return self.methods[0].prompt_name or _native.MAIN_ENTRY

    @cached_property
    def max_length(self) -> int | None:
        limits = [method.route.max_length or 0 for method in self.methods]
        return max(limits) if all(limits) else None

    @cached_property
    def written(self) -> WrittenTokenizer | None:
        limit = self.methods[0].route.max_length
        return WrittenTokenizer.of(self.tokenizer, limit, for_batches=True)

    def entry(self) -> Entry:
        example, batch = self._made_up(2, 7), Dim("batch", min=1)
        if self.takes_offsets:
            return Entry(self.module, Inputs(example, {0: Dim("tokens")}, {"offsets": {0: batch}}))
        axes = {0: batch, 1: Dim("sequence", min=1, max=self.max_length)}
        return Entry(self.module, Inputs(example, axes))

    def route(self, method: Method, asset: str) -> Route:
        sees_padding = not self.per_token and self._sees_padding(method)
        return replace(method.route, entry=self.name, tokenizer=asset, sees_padding=sees_padding)

    def trials(self, open_pipeline: Callable[[LoadedProgram], Encoder]) -> list[Trial]:
        """The token ids are compared right away, so that most refusals come before compiling."""
        # Special tokens make every text longer than one token, so synthetic ids are tried too.
        made_up = [self._made_up(1, 1), self._made_up(3, 12)]
        if not self.written:
            made_up.append(self._made_up(1, self._longest))
        trials = [Trial(batch, partial(self.module, **batch), self._call) for batch in made_up]
        for method in self.methods if self.written else ():
            short, long, extremes = self._samples(method)
            for texts in short + extremes:
                require_same(self._read(method, texts), method.tokenize(texts), method.name)
            for texts in short + long if method is self.methods[0] else short[-1:]:
                ask = partial(self._ask, open_pipeline, method, texts)
                call = self._call if self.per_token else ask
                trials.append(Trial(self._read(method, texts), partial(method.answer, texts), call))
        return trials

    def needs_only_tokenizer(self) -> bool:
        """Whether the tokenizer.json and a prompt are enough to make the inputs of every method."""
        if not self.written or self.takes_offsets:
            return False
        for method in self.methods:
            route, (short, _, extremes) = method.route, self._samples(method)
            is_padded_alike = route.padding_side == self.tokenizer.padding_side
            if (
                (route.prompt and self.takes_pairs)
                or not is_padded_alike
                or route.width_multiple > 1
            ):
                return False
            for texts in short + extremes:
                prompted = [f"{route.prompt}{text}" for text in texts] if route.prompt else texts
                if difference(self.written(prompted), self._read(method, texts)):
                    return False
        return True

    def _call(self, program: LoadedProgram, inputs: Tensors) -> Tensors:
        results: Tensors = program.entries[self.name](**inputs)
        return results

    def _ask(
        self,
        open_pipeline: Callable[[LoadedProgram], Encoder],
        method: Method,
        texts: Texts,
        program: LoadedProgram,
        inputs: Tensors,
    ) -> Tensors:
        results = open_pipeline(program).answer(_items(texts), method.prompt_name)
        return {program.outputs[0].name: torch.from_numpy(results)}

    def _read(self, method: Method, texts: Texts) -> Tensors:
        rows = Reader(method.route, self._own_tokenizer).read(_items(texts))
        return self._tensors(method.route, rows)

    def _made_up(self, rows: int, length: int) -> Tensors:
        length = min(length, self.max_length or length)
        ids = some_tokens(self.transformer, rows, length).tolist()
        kept = [row[: max(length - i, 1)] for i, row in enumerate(ids)]
        route = replace(self.methods[0].route, width_multiple=1)
        return self._tensors(route, [Row(row, [0] * len(row)) for row in kept])

    def _tensors(self, route: Route, rows: Sequence[Row]) -> Tensors:
        has_types = (
            self.tokenizer is not None
            and "token_type_ids" in self.tokenizer.model_input_names
            and "token_type_ids" in inspect.signature(self.transformer.forward).parameters
        )
        names = ["input_ids", "offsets" if self.takes_offsets else "attention_mask"]
        arrays = route.tensors(rows, names + ["token_type_ids"] * has_types)
        return {name: torch.from_numpy(array) for name, array in arrays.items()}

    @torch.no_grad()
    def _sees_padding(self, method: Method) -> bool:
        """As a model does whose positions count the padding on their left."""
        if method.route.pad_id is None:
            return False
        [batch, *_] = self._batches([self._texts.batch()[-2], self._texts.shortest()])
        [alone], [together] = (method.answer(texts).values() for texts in (batch[1:], batch))
        allowed = check.tolerance(self.module, "highest") * together.abs().max()
        return bool((alone[0] - together[1]).abs().max() > allowed)

    def _samples(self, method: Method) -> tuple[list[Texts], list[Texts], list[Texts]]:
        """Batches of short texts, one of the longest that is run, and some that are only read."""
        samples, route = self._texts, method.route
        short = self._batches([samples.shortest()]) + self._batches(samples.batch())
        extremes = self._batches([samples.with_special_tokens()])
        overlong = samples.of_length(min(route.max_length or self._longest, _MOST_TOKENIZED) + 8)
        if route.truncation == "longest_first":
            extremes += self._batches([overlong])
            extremes += [[(overlong, samples.batch()[0])]] * (not self.takes_singles)
        if route.truncation != "longest_first" or self._longest != route.max_length:
            overlong = self._cut(overlong, self._longest)
        long = self._batches([overlong])[:1]
        if route.truncation != "longest_first":
            short, long, extremes = (
                [x for x in each if self._fits(method, x)] for each in (short, long, extremes)
            )
        return short, long, extremes

    def _fits(self, method: Method, texts: Texts) -> bool:
        whole = self._read(replace(method, route=replace(method.route, max_length=None)), texts)
        return whole["input_ids"].shape[-1] <= (method.route.max_length or _MOST_TOKENIZED)

    def _cut(self, text: str, tokens: int) -> str:
        [ids] = self.tokenizer([text], add_special_tokens=False)["input_ids"]
        room = tokens - self.tokenizer.num_special_tokens_to_add(pair=not self.takes_singles)
        return str(self.tokenizer.decode(ids[:room]))

    def _batches(self, texts: list[str]) -> list[Texts]:
        """Batches of single texts and of pairs. Without a padding token, each batch has one."""
        forms: list[Texts] = [texts] if self.takes_singles else []
        if self.takes_pairs and (self._has_room_for_pairs() or not forms):
            forms.append([(texts[-1][:40], text) for text in texts])
        if self.methods[0].route.pad_id is None:
            return [form[i : i + 1] for form in forms for i in range(len(form))]
        return forms

    def _has_room_for_pairs(self) -> bool:
        types = self.tokenizer("", " ").get("token_type_ids") or [0]
        has_types = max(types) < (getattr(self.transformer.config, "type_vocab_size", 0) or 2)
        least: int = self.tokenizer.num_special_tokens_to_add(pair=True) + 2
        return has_types and least <= (self.max_length or least)

    @cached_property
    def _longest(self) -> int:
        return lengths.affordable(self.transformer, self.max_length)

    @cached_property
    def _texts(self) -> SampleTexts:
        return SampleTexts(self.tokenizer, self.transformer)

    @cached_property
    def _own_tokenizer(self) -> Tokenizer:
        return Tokenizer(self.written.json.encode() if self.written else b"")


def recipe_of(
    models: Sequence[TextModel], metadata: dict[str, str], settings: Mapping[str, Any]
) -> Recipe:
    """The first model is the file's first entry. `settings` join the routes in the file."""
    first, open_pipeline = models[0], lru_cache(1)(Encoder)
    trials = [trial for model in models for trial in model.trials(open_pipeline)]
    longest = max(trial.inputs["input_ids"].shape[-1] for trial in trials)
    if first.max_length:
        metadata = metadata | {"max_length": str(first.max_length)}
    entry, is_plain = first.entry(), len(models) == 1 and first.needs_only_tokenizer()
    return Recipe(
        entry.module,
        entry.inputs,
        Reference(first.methods[0].name, trials, longest, first.per_token),
        metadata,
        first.written.json if first.written and is_plain else None,
        _assets(models, settings),
        first.name,
        {model.name: model.entry() for model in models[1:]},
    )


def _assets(models: Sequence[TextModel], settings: Mapping[str, Any]) -> dict[str, bytes]:
    names: dict[str, str] = {}  # of the assets, by their text
    routes: dict[str, Any] = {}
    for model in models:
        if model.written is None:
            return {}
        name = f"{model.name}.{TOKENIZER_ASSET}" if names else TOKENIZER_ASSET
        name = names.setdefault(model.written.json, name)
        routes |= {x.prompt_name or "": asdict(model.route(x, name)) for x in model.methods}
    tokenizers = {name: text.encode() for text, name in names.items()}
    return tokenizers | {ENCODER_ASSET: json.dumps({"routes": routes, **settings}).encode()}


def _items(texts: Texts) -> list[Item]:
    return [(text,) if isinstance(text, str) else text for text in texts]
