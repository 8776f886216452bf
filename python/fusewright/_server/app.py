"""The routes, and the server that runs them."""

import signal
import socket
import time
from collections.abc import Callable, Mapping

import uvicorn
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from fusewright._server import completions, encoding, transcriptions
from fusewright._server.exchange import Endpoint, Service
from fusewright._server.protocol import Refusal, error_response, json_response
from fusewright._server.settings import Limits
from fusewright._tasks.base import Pipeline

# Longer than a client keeps an idle connection, so that it never sends on one that is closing.
_KEEP_ALIVE_SECONDS = 75


def application(service: Service) -> Starlette:
    limits, created = service.limits, int(time.time())
    cards = {
        name: {"id": name, "object": "model", "created": created, "owned_by": "fusewright"}
        for name in service.workers
    }

    async def health(request: Request) -> Response:
        return json_response({"status": "ok"})

    async def metrics(request: Request) -> Response:
        service.authorize(request)
        return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_LATEST)

    async def models(request: Request) -> Response:
        service.authorize(request)
        if (name := request.path_params.get("name")) is None:
            return json_response({"object": "list", "data": list(cards.values())})
        if name not in cards:
            raise Refusal(404, f"there is no model {name!r}", "model")
        return json_response(cards[name])

    async def refuse(request: Request, error: Exception) -> Response:
        return error_response(error)

    handlers = {
        "/v1/embeddings": (encoding.embeddings, limits.max_body),
        "/v1/rerank": (encoding.rerank, limits.max_body),
        "/v1/completions": (completions.completions, limits.max_body),
        "/v1/chat/completions": (completions.chat_completions, limits.max_body),
        "/v1/audio/transcriptions": (transcriptions.transcriptions, limits.max_upload),
    }
    routes = [
        *(Route(x, Endpoint(service, x, *rest), methods=["POST"]) for x, rest in handlers.items()),
        Route("/v1/models", models),
        Route("/v1/models/{name:path}", models),
        Route("/health", health),
        Route("/metrics", metrics),
    ]
    return Starlette(routes=routes, exception_handlers={HTTPException: refuse})


def serve(
    models: Mapping[str, Pipeline],
    listener: socket.socket,
    limits: Limits,
    key: str | None,
    on_ready: Callable[[], None],
) -> None:
    """Serve until SIGTERM or SIGINT, and then finish the requests that have begun."""
    config = uvicorn.Config(
        application(Service(models, limits, key)),
        lifespan="off",
        ws="none",
        log_level="warning",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=limits.drain_seconds,
    )
    server = uvicorn.Server(config)
    # After draining, uvicorn raises the signal again for this handler, and so the status is 0.
    signal.signal(signal.SIGTERM, server.handle_exit)
    on_ready()
    server.run([listener])
