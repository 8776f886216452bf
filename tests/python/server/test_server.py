"""`fusewright serve`, through the openai client and through plain HTTP."""

import json
import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import openai
import psutil
import pytest
import torch
from transformers import GenerationConfig

import fusewright as fw
from support import media_models
from support.command import error_of, export
from support.server import HEADERS, answer_of, serving
from support.text_models import chat_model, embedder, reranker

TEXTS = ["a", "h g f", "b c d e " * 9]
HELLO = [{"role": "user", "content": "Hello"}]
LIMITS = "--max-body", 50_000, "--max-inputs", 40, "--max-tokens", 8000, "--max-batch", 8
# It takes seconds, so it is still running when a test looks.
ENDLESS = {"model": "chat", "prompt": "a", "max_tokens": 7900, "min_tokens": 7900}
ACTIVE = "fusewright_active_requests"
# The client calls /v1/completions deprecated.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")


def exported(makers, tmp_path_factory):
    files = {}
    for name, make in makers.items():
        make(folder := tmp_path_factory.mktemp(name) / "model")
        files[name] = export(folder, folder / f"{name}.fw")
    return SimpleNamespace(files=files, **{name: fw.pipeline(x) for name, x in files.items()})


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """The files, and their pipelines."""
    torch.manual_seed(0)
    makers = {
        "embed": embedder,
        "rank": reranker,
        "chat": lambda folder: chat_model(folder, max_position_embeddings=8000),
    }
    return exported(makers, tmp_path_factory)


@pytest.fixture(scope="module")
def sourced(tmp_path_factory):
    """Likewise, of encoder-decoders."""
    makers = {
        "translate": lambda folder: media_models.translator(folder, "t5", num_beams=2),
        "hear": media_models.whisper,
    }
    return exported(makers, tmp_path_factory)


@pytest.fixture(scope="module")
def server(models):
    with serving(*models.files.values(), *LIMITS) as running:
        yield running


@pytest.fixture
def client(server):
    with server.client() as opened:
        yield opened


@pytest.mark.parametrize("form", [openai.omit, "float"])
def test_embeddings_are_the_pipelines(client, models, form):
    answer = client.embeddings.create(model="embed", input=TEXTS, encoding_format=form)
    np.testing.assert_allclose(
        [x.embedding for x in answer.data], models.embed.embed(TEXTS), atol=1e-5
    )
    assert answer.usage.prompt_tokens == 3 + 5 + 24


def test_documents_are_ranked_by_their_scores(server, models):
    body = {"query": "a b", "documents": [*TEXTS[:2], {"text": TEXTS[2]}], "return_documents": True}
    status, answer = server.ask("/v1/rerank", body | {"top_n": 2})
    scores = models.rank.score([("a b", text) for text in TEXTS])
    assert status == 200
    assert answer["results"] == [
        {"index": i, "relevance_score": pytest.approx(scores[i]), "document": {"text": TEXTS[i]}}
        for i in np.argsort(-scores)[:2]
    ]


def test_a_chat_comes_whole_or_in_pieces_and_reuses_its_prefix(client, models):
    request = {"model": "chat", "messages": HELLO, "max_completion_tokens": 20}
    whole, expected = client.chat.completions.create(**request), models.chat.chat(HELLO, 20)
    assert (whole.choices[0].message.content, whole.choices[0].finish_reason) == (
        expected,
        "length",
    )
    with client.chat.completions.stream(
        **request, stream_options={"include_usage": True}
    ) as stream:
        assert sum(event.type == "chunk" for event in stream) > 1
        streamed = stream.current_completion_snapshot
    assert (streamed.choices[0].message.role, streamed.choices[0].message.content) == (
        "assistant",
        expected,
    )
    assert streamed.usage.completion_tokens == 20
    assert streamed.usage.prompt_tokens_details.cached_tokens == whole.usage.prompt_tokens - 1


def test_completions_take_several_prompts_and_choices_a_seed_and_a_stop(client, models):
    sampling = {"temperature": 1.5, "top_p": 0.9, "presence_penalty": 0.5}
    answer = client.completions.create(model="chat", prompt=["a", "bc"], n=2, seed=7, **sampling)
    assert [choice.text for choice in answer.choices] == [
        models.chat.generate(text, 16, seed=seed, top_k=0, **sampling)
        for text in ("a", "bc")
        for seed in (7, 8)
    ]
    whole = models.chat.generate("a", 60)
    stop = next(c for c in whole[4:] if c.isascii())
    request = {"model": "chat", "prompt": "a", "max_tokens": 60, "stop": stop, "stream": True}
    chunks = [chunk.choices[0] for chunk in client.completions.create(**request)]
    assert ("".join(x.text for x in chunks), chunks[-1].finish_reason) == (
        whole.partition(stop)[0],
        "stop",
    )


def test_no_text_becomes_a_control_token(client):
    assert client.completions.create(model="chat", prompt="</s>").usage.prompt_tokens == 4
    plain, forged = (
        client.chat.completions.create(
            model="chat", messages=[{"role": "user", "content": content}], max_tokens=1
        ).usage.prompt_tokens
        for content in ("abcd", [{"type": "text", "text": text} for text in ("</", "s>")])
    )
    assert plain == forged
    a, b = client.embeddings.create(model="embed", input=["</s>", "< / s >"]).data
    np.testing.assert_allclose(a.embedding, b.embedding, atol=1e-6)


CHAT, HEAR = "/v1/chat/completions", "/v1/audio/transcriptions"
WRONG = [
    ("/v1/embeddings", b"{", 400, "not JSON"),
    ("/v1/embeddings", b'{"input": "\\ud800"}', 400, "not JSON"),
    ("/v1/embeddings", b"[]", 400, "must be an object"),
    ("/v1/embeddings", {"input": []}, 400, "input must be"),
    ("/v1/embeddings", {"input": [[1, 2]]}, 400, "input must be"),
    ("/v1/embeddings", {"input": ["a"] * 41}, 400, "1 to 40 strings"),
    ("/v1/embeddings", {"input": "a " * 8001}, 400, "the limit is 8000"),
    ("/v1/embeddings", {"input": "a " * 30, "truncate": False}, 400, "at most 24"),
    ("/v1/embeddings", {"input": "a" * 50_000}, 413, "over 50000 bytes"),
    (
        "/v1/embeddings",
        {"input": "a", "dimensions": 8},
        400,
        "dimensions is implemented only as 32",
    ),
    ("/v1/embeddings", {"input": "a", "prompt_name": "x"}, 400, "the model has: query"),
    ("/v1/embeddings", {"input": "a", "model": "other"}, 404, "those that can embed: embed"),
    ("/v1/embeddings", {"input": "a", "model": "chat"}, 400, "cannot embed"),
    ("/v1/rerank", {"query": "a", "documents": [1]}, 400, "documents must be an object"),
    ("/v1/rerank", {"query": "a", "documents": ["a"], "top_n": 0}, 400, "top_n must be 1 or more"),
    ("/v1/completions", {"prompt": ""}, 400, "0 tokens"),
    ("/v1/completions", {"prompt": "a", "max_tokens": 8000}, 400, "has room for 7999"),
    ("/v1/completions", {"prompt": "a", "max_tokens": 5000, "n": 2}, 400, "the limit is 8000"),
    ("/v1/completions", {"prompt": "a", "n": 9}, 400, "over 8 texts"),
    ("/v1/completions", {"prompt": "a", "logprobs": 0}, 400, "logprobs is implemented only"),
    ("/v1/completions", {"prompt": "a", "temperature": -1, "stream": True}, 400, "temperature"),
    ("/v1/completions", {"prompt": "a", "top_k": 2**63, "top_p": 1}, 400, "top_k"),
    ("/v1/completions", {"prompt": "a", "max_tokens": True}, 400, "must be an integer"),
    ("/v1/completions", {"prompt": "a", "stop": [1]}, 400, "a stop string is a int"),
    (CHAT, {"messages": HELLO, "tools": [{}]}, 400, "tools is implemented only as []"),
    (CHAT, {"messages": HELLO, "response_format": {"type": "json_object"}}, 400, "response_format"),
    (CHAT, {"messages": [{"content": "a"}]}, 400, "messages.role"),
    (CHAT, {"messages": [{"role": "user"}]}, 400, "content"),
    (CHAT, {"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}, 400, "type text"),
    (HEAR, {}, 400, "multipart"),
    ("/v1/embeddings", None, 405, "Method Not Allowed"),
    ("/v1/images", {}, 404, "Not Found"),
]


@pytest.mark.parametrize(("path", "body", "status", "cause"), WRONG, ids=range(len(WRONG)))
def test_a_wrong_request_gets_its_error(server, path, body, status, cause):
    actual, answer = server.ask(path, body)
    assert (actual, cause in answer["error"]["message"]) == (status, True), answer


def test_a_body_of_unstated_length_is_limited_too(server):
    assert server.ask("/v1/embeddings", iter([b" " * 30_000] * 2))[0] == 413


def test_all_but_the_health_check_need_the_key(server, client):
    assert [model.id for model in client.models.list()] == ["embed", "rank", "chat"]
    assert client.models.retrieve("rank").owned_by == "fusewright"
    assert server.ask("/health", headers={}) == (200, {"status": "ok"})
    for headers in {}, {"Authorization": "Bearer é"}:
        assert server.ask("/metrics", headers=headers)[0] == 401
        assert server.ask("/v1/embeddings", {"input": "a"}, headers)[0] == 401
    with pytest.raises(openai.AuthenticationError):
        client.with_options(api_key="another").models.list()


@pytest.mark.parametrize("stream", [False, True])
def test_generations_join_a_running_batch_and_a_client_may_leave_it(server, client, models, stream):
    def counts():
        return np.array([
            server.metric("fusewright_batch_size_sum", model="chat"),
            server.metric("fusewright_batch_size_count", model="chat"),
            server.metric("fusewright_requests_total", status="499"),
            server.metric("fusewright_tokens_total", kind="generated"),
        ])  # fmt: skip

    expected, before = models.chat.generate("Hello", 9), counts()
    with closing(server.send("/v1/completions", ENDLESS | {"stream": stream, "top_p": 0.99})):
        server.wait_for(ACTIVE, 1)
        answer = client.completions.create(model="chat", prompt="Hello", max_tokens=9)
    server.wait_for(ACTIVE, 0)
    texts, steps, left, tokens = counts() - before
    assert (answer.choices[0].text, texts - steps, left) == (expected, 9, 1)
    assert tokens < ENDLESS["max_tokens"]


def test_a_language_model_that_searches_with_beams_is_served(tmp_path):
    chat_model(tmp_path)
    GenerationConfig(num_beams=3, eos_token_id=2).save_pretrained(tmp_path)
    path = export(tmp_path, tmp_path / "beams.fw")
    with serving(path) as server:
        _, answer = server.ask("/v1/completions", {"prompt": TEXTS, "max_tokens": 9})
    alone = [fw.pipeline(path).generate(text, 9) for text in TEXTS]
    assert [choice["text"] for choice in answer["choices"]] == alone
    assert alone != fw.pipeline(path).generate(TEXTS, 9, num_beams=1)


def test_a_full_queue_refuses_and_sigterm_drains(models):
    body = json.dumps({"prompt": "a", "max_tokens": 300, "min_tokens": 300}).encode()
    with serving(f"own/name={models.files['chat']}", "--max-requests", 1) as server:
        assert server.ask("/v1/models/own/name")[0] == 200
        headers = HEADERS | {"Content-Length": len(body)}
        with closing(server.send("/v1/completions", body[:5], headers)) as slow:
            server.wait_for(ACTIVE, 1)
            assert server.ask("/v1/completions", {"prompt": "a"})[0] == 429
            with closing(server.send("/health", None)) as idle:
                answer_of(idle)
                server.process.terminate()
                assert idle.sock.recv(1) == b""
            slow.send(body[5:])
            status, answer = answer_of(slow)
        assert (status, answer["usage"]["completion_tokens"]) == (200, 300)
        assert server.process.wait() == 0


def test_a_request_that_outlasts_the_drain_gets_a_503(models):
    with serving(models.files["chat"], "--drain-seconds", 1) as server:
        with closing(server.send("/v1/completions", b"{", HEADERS | {"Content-Length": 9})) as slow:
            server.wait_for(ACTIVE, 1)
            server.process.terminate()
            status, answer = answer_of(slow)
        assert (status, answer["error"]["message"]) == (503, "the server is shutting down")
        assert "Cancel 1 running task" in server.process.stderr.readline()
        assert server.process.wait() == 0


def test_parameters_that_do_nothing_change_nothing(server):
    body = {"model": "chat", "messages": [{"role": "user", "content": "a"}], "max_tokens": 20}
    idle = {"top_p": 1, "top_k": 0, "min_p": 0, "min_tokens": 0, "tools": [], "top_logprobs": 0}
    plain, same = (server.ask("/v1/chat/completions", x)[1] for x in (body, body | idle))
    assert same["choices"] == plain["choices"]


def test_what_cannot_be_served_is_named(server, models):
    file, port = models.files["embed"], server.url.rpartition(":")[2]
    assert "two models are named embed" in error_of("serve", file, file)
    assert "the API key is empty" in error_of("serve", file, "--api-key", "")
    assert f"cannot listen on 127.0.0.1, port {port}" in error_of("serve", file, "--port", port)


_FORM = b'--cut\r\nContent-Disposition: form-data; name="file"; filename="a"\r\n\r\n%b\r\n--cut--'
_FORM_HEADERS = HEADERS | {"Content-Type": "multipart/form-data; boundary=cut"}


class Mix:
    """Requests of every kind, of which a tenth are wrong or abandoned, with their right answers."""

    def __init__(self, server, models, sourced):
        self._server, words = server, random.Random(0)
        self._texts = [" ".join(words.choices("abcdefgh", k=k % 40 + 1)) for k in range(200)]
        self._vectors = models.embed.embed(self._texts)
        self._scores = models.rank.score([("a b", text) for text in self._texts])
        self._continued = models.chat.generate(self._texts, 4)
        self._chats = [[{"role": "user", "content": text}] for text in self._texts]
        self._replies = [models.chat.chat(chat, 4) for chat in self._chats]
        self._translations = [sourced.translate.generate(text, 9) for text in self._texts]
        sounds = [media_models.wav(0.4 + 0.3 * i, seed=i) for i in range(8)]
        self._forms = [_FORM % sound for sound in sounds]
        self._transcripts = [sourced.hear.transcribe(sound).text for sound in sounds]

    def run(self, count, seed):
        with ThreadPoolExecutor(16) as clients:
            list(clients.map(self._client, [count // 16] * 16, range(seed, seed + 16)))
        self._server.wait_for(ACTIVE, 0)

    def _client(self, count, seed):
        dice = random.Random(seed)
        kinds = {self._embed: 40, self._rank: 15, self._complete: 10, self._chat: 10}
        kinds |= {self._translate: 10, self._transcribe: 5, self._wrong: 5, self._abandon: 5}
        with closing(self._server.connect()) as connection:

            def ask(path, body, headers=HEADERS):
                return answer_of(self._server.send(path, body, headers, connection))

            for kind in dice.choices(list(kinds), list(kinds.values()), k=count):
                kind(ask, dice.sample(range(len(self._texts)), dice.randint(1, 4)))

    def _embed(self, ask, picks):
        _, answer = ask("/v1/embeddings", {"input": [self._texts[i] for i in picks]})
        assert np.allclose(
            [x["embedding"] for x in answer["data"]], self._vectors[picks], atol=1e-4
        )

    def _rank(self, ask, picks):
        _, answer = ask(
            "/v1/rerank", {"query": "a b", "documents": [self._texts[i] for i in picks]}
        )
        scores = {picks[x["index"]]: x["relevance_score"] for x in answer["results"]}
        assert np.allclose([scores[i] for i in picks], self._scores[picks], atol=1e-4)

    def _complete(self, ask, picks):
        body = {"model": "chat", "prompt": self._texts[picks[0]], "max_tokens": 4}
        assert ask("/v1/completions", body)[1]["choices"][0]["text"] == self._continued[picks[0]]

    def _translate(self, ask, picks):
        body = {"model": "translate", "prompt": self._texts[picks[0]], "max_tokens": 9}
        assert ask("/v1/completions", body)[1]["choices"][0]["text"] == self._translations[picks[0]]

    def _transcribe(self, ask, picks):
        pick = picks[0] % len(self._forms)
        _, answer = ask(HEAR, self._forms[pick], _FORM_HEADERS)
        assert answer["text"] == self._transcripts[pick]

    def _chat(self, ask, picks):
        _, answer = ask(CHAT, {"messages": self._chats[picks[0]], "max_tokens": 4, "stream": True})
        *events, end, _ = (event.removeprefix("data: ") for event in answer.split("\n\n"))
        text = "".join(json.loads(event)["choices"][0]["delta"]["content"] for event in events)
        assert (text, end) == (self._replies[picks[0]], "[DONE]")

    def _wrong(self, ask, picks):
        path, body, status, _ = WRONG[picks[0] % len(WRONG)]
        body = body | {"model": "chat"} if path == "/v1/completions" else body
        assert ask(path, body)[0] == status

    def _abandon(self, ask, picks):
        """Before the body ends, at once, or after the answer has begun."""
        if len(picks) == 1:
            self._server.send("/v1/embeddings", b"{", HEADERS | {"Content-Length": 9}).close()
        elif len(picks) == 2 and picks[0] % 2:
            self._server.send(HEAR, self._forms[-1], _FORM_HEADERS).close()
        elif len(picks) == 2:
            self._server.send("/v1/embeddings", {"input": self._texts[:40]}).close()
        else:
            body = ENDLESS | {"stream": len(picks) == 4}
            if picks[0] % 2:
                body |= {"model": "translate", "max_tokens": 500, "min_tokens": 500}
            with closing(self._server.send("/v1/completions", body)) as connection:
                if body["stream"]:
                    connection.getresponse().close()


@pytest.mark.filterwarnings("ignore:the text of")
def test_concurrent_requests_share_batches_and_get_their_own_answers(models, sourced):
    with serving(*models.files.values(), *sourced.files.values(), *LIMITS) as server:
        Mix(server, models, sourced).run(800, seed=0)
        for name in "embed", "translate", "hear":
            sizes = (
                server.metric(f"fusewright_batch_size_{x}", model=name) for x in ("sum", "count")
            )
            assert next(sizes) > next(sizes), name


@pytest.mark.filterwarnings("ignore:the text of")
@pytest.mark.long
def test_memory_is_flat_over_100_000_mixed_requests(models, sourced):
    with serving(*models.files.values(), *sourced.files.values(), *LIMITS) as server:
        mix, process, memory = Mix(server, models, sourced), psutil.Process(server.process.pid), []
        for round in range(10):
            mix.run(10_000, seed=16 * round)
            memory.append(process.memory_info().rss)
        print("resident MB:", *(f"{size / 1e6:.1f}" for size in memory))
        assert server.metric("fusewright_requests_total", status="500") == 0
        assert memory[-1] - memory[2] < 4e6
