"""/v1/embeddings and /v1/rerank."""

from base64 import b64encode
from collections.abc import Sequence
from typing import Any, cast

from starlette.responses import Response

from fusewright._server.exchange import Exchange, tokenized
from fusewright._server.protocol import Parameters, json_response, parameters_of
from fusewright._server.workers import EncoderWorker
from fusewright._tasks.encoders import Classifier, Floats
from fusewright._tasks.reading import Item


async def embeddings(exchange: Exchange) -> Response:
    parameters = parameters_of(exchange.body)
    worker = cast(EncoderWorker, exchange.service.worker(parameters, "embed"))
    texts = parameters.texts("input", exchange.service.limits.max_inputs)
    is_base64 = parameters.choice("encoding_format", "float", "base64") == "base64"
    parameters.choice("dimensions", worker.model.width)
    vectors, usage = await _run(exchange, worker, parameters, [(text,) for text in texts])
    data = [
        {"object": "embedding", "index": i, "embedding": b64encode(x).decode() if is_base64 else x}
        for i, x in enumerate(cast(Any, vectors))
    ]
    return json_response({"object": "list", "data": data, "model": worker.name, "usage": usage})


async def rerank(exchange: Exchange) -> Response:
    parameters, most = parameters_of(exchange.body), exchange.service.limits.max_inputs
    worker = cast(EncoderWorker, exchange.service.worker(parameters, "score"))
    query = parameters.required("query", str)
    documents = list(map(_document, parameters.required("documents", list)))
    if not 1 <= len(documents) <= most:
        raise parameters.refusal("documents", f"must be a list of 1 to {most}")
    if len(query) * len(documents) > exchange.service.limits.max_body:
        raise parameters.refusal("query", "is too long to be read with every document")
    if worker.model.width != 1:
        raise parameters.refusal("model", f"gives {worker.model.width} scores for a pair, not one")
    top_n = parameters.positive("top_n")
    returns_documents = parameters.choice("return_documents", False, True)
    logits, usage = await _run(exchange, worker, parameters, [(query, x) for x in documents])
    scores = cast(Classifier, worker.model).scores_of(logits)
    results = [
        {"index": i, "relevance_score": scores[i]}
        | ({"document": {"text": documents[i]}} if returns_documents else {})
        for i in (-scores).argsort(kind="stable")[:top_n].tolist()
    ]
    return json_response({"model": worker.name, "results": results, "usage": usage})


def _document(given: object) -> str:
    if isinstance(given, str):
        return given
    document = Parameters(given, "documents")
    text = document.required("text", str)
    document.finish()
    return text


async def _run(
    exchange: Exchange, worker: EncoderWorker, parameters: Parameters, items: Sequence[Item]
) -> tuple[Floats, dict[str, int]]:
    reader = worker.model.reader(parameters.optional("prompt_name", str))
    truncates = parameters.choice("truncate", True, False)
    parameters.optional("user", str)
    parameters.finish()
    rows = await tokenized(
        sum(len(text) for item in items for text in item),
        lambda: reader.read(
            items, trusted=False, truncates=truncates, count=exchange.require_tokens
        ),
    )
    tokens = sum(len(row.ids) for row in rows)
    return await worker.run(reader.route, rows), {"prompt_tokens": tokens, "total_tokens": tokens}
