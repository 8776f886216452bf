"""Reading a request's parameters, and writing answers and errors as OpenAI's API does."""

from collections.abc import AsyncIterator, Mapping
from typing import Any, TypeVar

import orjson
from starlette.exceptions import HTTPException
from starlette.responses import Response, StreamingResponse

from fusewright._base.errors import InvalidInputError, OutOfMemoryError, UnsupportedError

_T = TypeVar("_T")
_KINDS: dict[type, str] = {
    bool: "true or false",
    int: "an integer",
    float: "a number",
    str: "a string",
    list: "a list",
    dict: "an object",
}
# An error repeats no more of what the client sent.
_LONGEST_MESSAGE = 500


class Refusal(HTTPException):
    def __init__(self, status: int, message: str, parameter: str | None = None) -> None:
        headers = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}.get(status)
        super().__init__(status, message, headers)
        self.parameter = parameter


class Parameters:
    """Each is taken out as it is read, so that `finish` can refuse those that are left."""

    def __init__(self, given: object, within: str = "") -> None:
        if not isinstance(given, dict):
            raise Refusal(400, f"{within or 'the body'} must be an object", within or None)
        self._given = {name: value for name, value in given.items() if value is not None}
        self._prefix = within and f"{within}."

    def optional(self, name: str, kind: type[_T]) -> _T | None:
        value: Any = self._given.pop(name, None)
        if not (value is None or type(value) is kind or (kind, type(value)) == (float, int)):
            raise self.refusal(name, f"must be {_KINDS.get(kind, 'a file')}")
        return value  # type: ignore[no-any-return]

    def required(self, name: str, kind: type[_T]) -> _T:
        if (value := self.optional(name, kind)) is None:
            raise self.refusal(name, "is missing")
        return value

    def positive(self, name: str) -> int | None:
        if (value := self.optional(name, int)) is not None and value < 1:
            raise self.refusal(name, "must be 1 or more")
        return value

    def choice(self, name: str, *allowed: _T) -> _T:
        """By default the first. A parameter with one value is implemented only as that."""
        value = self._given.pop(name, allowed[0])
        for each in allowed:
            if value == each and isinstance(value, bool) == isinstance(each, bool):
                return each
        listed = " or ".join(orjson.dumps(each).decode() for each in allowed)
        raise self.refusal(name, f"is implemented only as {listed}")

    def either(self, name: str, kind: type) -> list[Any] | None:
        """A list, or one value that stands for a list of it."""
        if type(self._given.get(name)) is kind:
            return [self._given.pop(name)]
        return self.optional(name, list)

    def texts(self, name: str, most: int) -> list[str]:
        texts = self.either(name, str) or []
        if not 1 <= len(texts) <= most or not all(isinstance(text, str) for text in texts):
            raise self.refusal(name, f"must be a string, or a list of 1 to {most} strings")
        return texts

    def finish(self) -> None:
        for name in self._given:
            raise self.refusal(name[:_LONGEST_MESSAGE], "is not implemented")

    def refusal(self, name: str, complaint: str) -> Refusal:
        return Refusal(400, f"{self._prefix}{name} {complaint}", self._prefix + name)


def parameters_of(body: bytes) -> Parameters:
    try:
        return Parameters(orjson.loads(body))
    except orjson.JSONDecodeError as error:
        raise Refusal(400, f"the body is not JSON: {error}") from None


def json_response(
    content: object, status: int = 200, headers: Mapping[str, str] | None = None
) -> Response:
    body = orjson.dumps(content, option=orjson.OPT_SERIALIZE_NUMPY)
    return Response(body, status, headers, "application/json")


def event_response(events: AsyncIterator[object]) -> StreamingResponse:
    """Server-sent events. The status has gone out by then, so an error is the last event."""

    async def lines() -> AsyncIterator[bytes]:
        try:
            async for event in events:
                yield b"data: %b\n\n" % orjson.dumps(event)
            yield b"data: [DONE]\n\n"
        except Exception as error:
            yield b"data: %b\n\n" % orjson.dumps(_description(error))

    return StreamingResponse(lines(), 200, {"Cache-Control": "no-cache"}, "text/event-stream")


def status_of(error: Exception) -> int:
    if isinstance(error, HTTPException):
        return error.status_code
    if isinstance(error, InvalidInputError | UnsupportedError):
        return 400
    return 503 if isinstance(error, OutOfMemoryError) else 500


def error_response(error: Exception) -> Response:
    return json_response(_description(error), status_of(error), getattr(error, "headers", None))


def _description(error: Exception) -> dict[str, object]:
    status = status_of(error)
    message = error.detail if isinstance(error, HTTPException) else str(error)
    return {
        "error": {
            "message": "the server failed" if status == 500 else message[:_LONGEST_MESSAGE],
            "type": "invalid_request_error" if status < 500 else "server_error",
            "param": getattr(error, "parameter", None),
            "code": None,
        }
    }
