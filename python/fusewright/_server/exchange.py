"""One request's way through the server: its key, its limits, its body and its end."""

import asyncio
import hmac
import logging
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from typing import TypeAlias, TypeVar

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from fusewright._server.metrics import Metrics
from fusewright._server.protocol import Parameters, Refusal, error_response, status_of
from fusewright._server.settings import Limits
from fusewright._server.workers import Worker, worker_for
from fusewright._tasks.base import Pipeline

_T = TypeVar("_T")
_CLIENT_LEFT = 499
_STOPPING = "the server is shutting down"
# Tokenizing more takes over a millisecond, which would stall every stream.
_MOST_INLINE_CHARACTERS = 4096


class Service:
    """What all requests share."""

    def __init__(self, models: Mapping[str, Pipeline], limits: Limits, key: str | None) -> None:
        self.limits, self.metrics, self.active = limits, Metrics(), 0
        self.metrics.active.set_function(lambda: self.active)
        self.workers = {
            name: worker_for(name, model, limits, self.metrics) for name, model in models.items()
        }
        self._key = key

    def authorize(self, request: Request) -> None:
        if self._key is None:
            return
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        is_right = hmac.compare_digest(given.encode("latin-1"), self._key.encode())
        if not is_right or scheme.lower() != "bearer":
            raise Refusal(401, "the API key is missing or wrong")

    def worker(self, parameters: Parameters, method: str) -> Worker:
        """The one that `model` names. It may be left out if only one model has the method."""
        able = [name for name, each in self.workers.items() if method in each.model.methods]
        name = parameters.optional("model", str)
        if name is None and len(able) == 1:
            return self.workers[able[0]]
        offer = f"those that can {method}: {', '.join(able) or 'none'}"
        if name is None:
            raise parameters.refusal("model", f"is missing; {offer}")
        if name not in self.workers:
            raise Refusal(404, f"there is no model {name[:100]!r}; {offer}", "model")
        if name not in able:
            raise parameters.refusal("model", f"names one that cannot {method}; {offer}")
        return self.workers[name]


@dataclass(frozen=True)
class Exchange:
    service: Service
    request: Request
    body: bytes
    cleanup: ExitStack
    """It is closed once the answer has been sent, or the client has left."""

    def require_tokens(self, count: int) -> None:
        if count > (most := self.service.limits.max_tokens):
            raise Refusal(400, f"the request has {count} tokens, but the limit is {most}")


async def tokenized(characters: int, work: Callable[[], _T]) -> _T:
    return work() if characters <= _MOST_INLINE_CHARACTERS else await asyncio.to_thread(work)


Handler: TypeAlias = Callable[[Exchange], Awaitable[Response]]


@dataclass(frozen=True)
class Endpoint:
    """The ASGI application that runs a handler, and cancels it if its client leaves."""

    service: Service
    path: str
    handler: Handler
    most_bytes: int

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        start, status, metrics = time.perf_counter(), _CLIENT_LEFT, self.service.metrics
        try:
            with ExitStack() as cleanup:
                status = await self._answer(Request(scope, receive), send, cleanup)
        except (ClientDisconnect, asyncio.CancelledError):  # or a stream has outlasted the drain
            pass
        except Exception as error:
            if (status := status_of(error)) == 500:
                logging.getLogger(__package__).exception("a request to %s failed", self.path)
            await error_response(error)(scope, receive, send)
        finally:
            metrics.requests.labels(self.path, status).inc()
            metrics.seconds.labels(self.path).observe(time.perf_counter() - start)

    async def _answer(self, request: Request, send: Send, cleanup: ExitStack) -> int:
        service = self.service
        service.authorize(request)
        if service.active >= service.limits.max_requests:
            raise Refusal(429, f"the server has {service.active} requests already")
        service.active += 1
        try:
            exchange = Exchange(service, request, await self._body(request), cleanup)
            async with asyncio.timeout(None) as patience:
                departure = asyncio.create_task(_expire_on_departure(request.receive, patience))
                try:
                    response = await self._response(exchange, patience)
                    if isinstance(response, StreamingResponse):
                        await response.stream_response(send)
                    else:
                        await response(request.scope, request.receive, send)
                finally:
                    departure.cancel()
            return response.status_code
        except TimeoutError:
            raise ClientDisconnect from None
        finally:
            service.active -= 1

    async def _response(self, exchange: Exchange, patience: asyncio.Timeout) -> Response:
        try:
            return await self.handler(exchange)
        except asyncio.CancelledError:
            if patience.expired():
                raise
            raise Refusal(503, _STOPPING) from None

    async def _body(self, request: Request) -> bytes:
        seconds, body = self.service.limits.read_seconds, bytearray()
        self._require_size(int(request.headers.get("content-length", 0)))
        try:
            async with asyncio.timeout(seconds):
                async for chunk in request.stream():
                    body += chunk
                    self._require_size(len(body))
        except TimeoutError:
            raise Refusal(408, f"the body did not arrive within {seconds} seconds") from None
        except asyncio.CancelledError:
            raise Refusal(503, _STOPPING) from None
        return bytes(body)

    def _require_size(self, size: int) -> None:
        if size > self.most_bytes:
            raise Refusal(413, f"the body has over {self.most_bytes} bytes")


async def _expire_on_departure(receive: Receive, patience: asyncio.Timeout) -> None:
    """After the body, the only message is that of a closed connection."""
    await receive()
    patience.reschedule(0)
