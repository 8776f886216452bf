"""/v1/audio/transcriptions."""

from collections.abc import AsyncGenerator
from html import escape
from typing import cast

from starlette.datastructures import UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.responses import PlainTextResponse, Response

from fusewright._server.exchange import Exchange
from fusewright._server.protocol import Parameters, Refusal, json_response
from fusewright._server.workers import SpeechWorker
from fusewright._tasks.speech import Segment, Transcript

_MOST_FIELDS = 32
# Of the warnings. Proxies refuse long headers.
_MOST_IN_HEADER = 8


async def transcriptions(exchange: Exchange) -> Response:
    parameters = await _form(exchange)
    worker = cast(SpeechWorker, exchange.service.worker(parameters, "transcribe"))
    sound, language = parameters.required("file", bytes), parameters.optional("language", str)
    form = parameters.choice("response_format", "json", "text", "verbose_json", "srt", "vtt")
    parameters.choice("temperature", "0", "0.0")
    parameters.choice("timestamp_granularities[]", "segment")
    parameters.choice("stream", "false")
    parameters.finish()

    result = await worker.transcribe(sound, language or None)
    response = _response(result, form)
    if result.warnings:
        response.headers["X-Fusewright-Warning"] = "; ".join(result.warnings[:_MOST_IN_HEADER])
    return response


def _response(result: Transcript, form: str) -> Response:
    answer = {"text": result.text} | ({"warnings": result.warnings} if result.warnings else {})
    match form:
        case "json":
            return json_response(answer)
        case "text":
            return PlainTextResponse(result.text)
        case "verbose_json":
            segments = [
                {"id": i, "start": each.start, "end": each.end, "text": each.text}
                for i, each in enumerate(result.segments)
            ]
            details = {"language": result.language, "duration": result.duration}
            return json_response({**answer, **details, "segments": segments})
    return PlainTextResponse(_subtitles(result.segments, is_vtt=form == "vtt"))


async def _form(exchange: Exchange) -> Parameters:
    """The file is bytes and the other fields are strings, so no field can be taken for a path."""
    headers = exchange.request.headers
    if not headers.get("content-type", "").lower().startswith("multipart/form-data"):
        raise Refusal(400, "the body must be multipart/form-data")

    async def body() -> AsyncGenerator[bytes, None]:
        yield exchange.body

    try:
        form = await MultiPartParser(headers, body(), max_files=1, max_fields=_MOST_FIELDS).parse()
    except (MultiPartException, ValueError) as error:
        raise Refusal(400, f"the form cannot be read: {error}") from None
    try:
        items = form.multi_items()
        given = {name: await x.read() if isinstance(x, UploadFile) else x for name, x in items}
    finally:
        await form.close()
    if len(given) < len(items):
        raise Refusal(400, "a field of the form is repeated, which is not implemented")
    return Parameters(given)


def _subtitles(segments: list[Segment], is_vtt: bool) -> str:
    def clock(seconds: float) -> str:
        minutes, rest = divmod(round(seconds * 1000), 60_000)
        text = f"{minutes // 60:02}:{minutes % 60:02}:{rest / 1000:06.3f}"
        return text if is_vtt else text.replace(".", ",")

    cues = ["WEBVTT\n"] if is_vtt else []
    for number, segment in enumerate(segments, 1):
        text = " ".join(segment.text.split())  # an empty line would end the cue
        text = escape(text, quote=False) if is_vtt else text.replace("-->", "->")
        cues.append(f"{number}\n{clock(segment.start)} --> {clock(segment.end)}\n{text}\n")
    return "\n".join(cues)
