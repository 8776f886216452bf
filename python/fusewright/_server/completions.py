"""/v1/completions and /v1/chat/completions."""

import secrets
import time
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from typing import Any, cast

from starlette.responses import Response

from fusewright._server.exchange import Exchange, tokenized
from fusewright._server.protocol import Parameters, event_response, json_response, parameters_of
from fusewright._server.workers import GenerationWorker, News
from fusewright._tasks.batch import Generation
from fusewright._tasks.language_model import LanguageModel
from fusewright._tasks.writer import Writer

_NUMBERS = (
    "temperature",
    "top_p",
    "min_p",
    "presence_penalty",
    "frequency_penalty",
    "repetition_penalty",
)
_LENGTHS = ("max_tokens", "max_completion_tokens")
_ROLES = ("system", "developer", "user", "assistant")
# The values at which these parameters do nothing.
_IDLE_FILTERS = {"top_p": 1, "top_k": 0, "min_p": 0}
_IDLE_IN_CHAT: dict[str, list[Any]] = {
    "modalities": [["text"]],
    "parallel_tool_calls": [False, True],
    "response_format": [{"type": "text"}],
    "store": [False],
    "tool_choice": ["none", "auto"],
    "tools": [[]],
    "top_logprobs": [0],
}
_MOST_STOPS, _LONGEST_STOP = 16, 256
_COMPLETION_TOKENS = 16  # OpenAI's default


@dataclass(frozen=True)
class _Form:
    """How an endpoint words its answers."""

    prefix: str
    whole: str
    chunk: str
    choice: Callable[[str], dict[str, Any]]
    delta: Callable[[str, bool], dict[str, Any]]
    """Of a piece of text, and whether it is the first."""


_TEXT = _Form(
    "cmpl",
    "text_completion",
    "text_completion",
    lambda text: {"text": text},
    lambda text, is_first: {"text": text},
)
_CHAT = _Form(
    "chatcmpl",
    "chat.completion",
    "chat.completion.chunk",
    lambda text: {"message": {"role": "assistant", "content": text}},
    lambda text, is_first: {
        "delta": {"content": text} | ({"role": "assistant"} if is_first else {})
    },
)


async def completions(exchange: Exchange) -> Response:
    parameters = parameters_of(exchange.body)
    worker = cast(GenerationWorker, exchange.service.worker(parameters, "generate"))
    texts = parameters.texts("prompt", exchange.service.limits.max_batch)
    for name, default in {"echo": False, "best_of": 1, "suffix": ""}.items():
        parameters.choice(name, default)
    read = cast(Writer, worker.model).read
    prompts = await tokenized(len(exchange.body), lambda: list(map(read, texts)))
    return await _answer(exchange, worker, parameters, prompts, _TEXT)


async def chat_completions(exchange: Exchange) -> Response:
    parameters, most = parameters_of(exchange.body), exchange.service.limits.max_inputs
    worker = cast(GenerationWorker, exchange.service.worker(parameters, "chat"))
    messages = list(map(_message, parameters.required("messages", list)))
    if len(messages) > most:
        raise parameters.refusal("messages", f"must be at most {most}")
    for name, values in _IDLE_IN_CHAT.items():
        parameters.choice(name, *values)
    model = cast(LanguageModel, worker.model)
    prompt = await tokenized(len(exchange.body), lambda: model.read_chat(messages, {}))
    return await _answer(exchange, worker, parameters, [prompt], _CHAT)


def _message(given: object) -> dict[str, Any]:
    parameters = Parameters(given, "messages")
    if (role := parameters.required("role", str)) not in _ROLES:
        raise parameters.refusal("role", f"must be one of {', '.join(_ROLES)}")
    parts = parameters.either("content", str)
    message = {
        "role": "system" if role == "developer" else role,
        "content": parts
        and [{"type": "text", "text": x} if isinstance(x, str) else x for x in parts],
    }
    if name := parameters.optional("name", str):
        message["name"] = name
    parameters.finish()
    return message


def _plan(
    exchange: Exchange,
    worker: GenerationWorker,
    parameters: Parameters,
    prompts: list[list[int]],
    is_reply: bool,
) -> list[Generation]:
    """A generation for each choice of each prompt."""
    model, limits = cast(Writer, worker.model), exchange.service.limits
    settings: dict[str, Any] = {name: parameters.optional(name, float) for name in _NUMBERS}
    settings |= {"top_k": parameters.optional("top_k", int), "stop": _stops(parameters)}
    settings = {name: value for name, value in settings.items() if value is not None}
    if any(settings.get(name, idle) != idle for name, idle in _IDLE_FILTERS.items()):
        settings["do_sample"] = True
    settings.setdefault("top_k", model.defaults.get("top_k", 0))
    if (least := parameters.optional("min_tokens", int) or 0) < 0:
        raise parameters.refusal("min_tokens", "must be 0 or more")
    if least:
        settings["min_new_tokens"] = min(least, model.capacity)
    if (seed := parameters.optional("seed", int)) is None:
        seed = secrets.randbits(64)
    wanted = min(filter(None, map(parameters.positive, _LENGTHS)), default=None)
    choices = parameters.positive("n") or 1
    if choices * len(prompts) > limits.max_batch:
        raise parameters.refusal("n", f"asks for over {limits.max_batch} texts")

    generations: list[Generation] = []
    for prompt in prompts:
        most = wanted
        if isinstance(model, LanguageModel):
            settings["is_reply"] = is_reply
            room = max(limits.max_tokens // choices - len(prompt), 1)
            usual = None if model.has_own_limit(prompt) else room
            most = wanted or (usual if is_reply else _COMPLETION_TOKENS)
        elif len(prompt) > limits.max_source:  # its one pass is quadratic, and cannot be stopped
            complaint = f"has {len(prompt)} tokens, but the limit is {limits.max_source}"
            raise parameters.refusal("prompt", complaint)
        seeds = ((seed + i) % 2**64 for i in range(choices))
        generations += [model.plan(prompt, most, seed=each, **settings) for each in seeds]
        plan = generations[-1].plan
        if wanted and plan.max_new_tokens < wanted:
            complaint = f"is {wanted}, but the model has room for {plan.max_new_tokens}"
            raise parameters.refusal("max_tokens", complaint)
    exchange.require_tokens(sum(x.input_tokens + x.plan.max_new_tokens for x in generations))
    return generations


def _stops(parameters: Parameters) -> list[Any] | None:
    stops = parameters.either("stop", str)
    if stops and (len(stops) > _MOST_STOPS or max(len(str(x)) for x in stops) > _LONGEST_STOP):
        limit = f"{_MOST_STOPS} strings of {_LONGEST_STOP} characters"
        raise parameters.refusal("stop", f"must be at most {limit}")
    return stops


async def _answer(
    exchange: Exchange,
    worker: GenerationWorker,
    parameters: Parameters,
    prompts: list[list[int]],
    form: _Form,
) -> Response:
    generations = _plan(exchange, worker, parameters, prompts, is_reply=form is _CHAT)
    streams = parameters.choice("stream", False, True)
    options = Parameters(parameters.optional("stream_options", dict) or {}, "stream_options")
    streams_usage = options.choice("include_usage", False, True)
    options.finish()
    parameters.choice("logprobs", False)
    parameters.choice("logit_bias", {})
    parameters.optional("user", str)
    parameters.finish()

    head = {
        "id": f"{form.prefix}-{secrets.token_hex(12)}",
        "object": form.chunk if streams else form.whole,
        "created": int(time.time()),
        "model": worker.name,
    }

    def usage() -> dict[str, Any]:
        read, made = sum(map(len, prompts)), sum(len(each.tokens) for each in generations)
        firsts = generations[:: len(generations) // len(prompts)]
        return {
            "prompt_tokens": read,
            "completion_tokens": made,
            "total_tokens": read + made,
            "prompt_tokens_details": {"cached_tokens": sum(x.reused_tokens for x in firsts)},
        }

    async def chunks(news: News) -> AsyncIterator[object]:
        begun = set()
        async for number, text, reason in news:
            delta = form.delta(text, number not in begun)
            begun.add(number)
            yield head | {"choices": [_choice(number, reason) | delta]}
        if streams_usage:
            yield head | {"choices": [], "usage": usage()}

    news = exchange.cleanup.enter_context(worker.running(generations, streams=streams))
    if streams:
        return event_response(chunks(news))
    texts, reasons = [""] * len(generations), {}
    async for number, text, reason in news:
        texts[number] += text
        reasons[number] = reason
    choices = [_choice(i, reasons[i]) | form.choice(text) for i, text in enumerate(texts)]
    return json_response(head | {"choices": choices, "usage": usage()})


def _choice(number: int, reason: str | None) -> dict[str, Any]:
    return {"index": number, "finish_reason": reason, "logprobs": None}
