"""What a server is told. Reading this imports no library."""

from dataclasses import dataclass, field
from typing import Any


def _limit(default: int, meaning: str) -> Any:
    return field(default=default, metadata={"meaning": meaning})


@dataclass(frozen=True, kw_only=True)
class Limits:
    """Each is a flag of `fusewright serve`."""

    max_body: int = _limit(2_000_000, "bytes of a JSON body")
    max_upload: int = _limit(25_000_000, "bytes of a body with a file")
    max_sound: int = _limit(3600, "seconds of a sound")
    max_inputs: int = _limit(2048, "texts or documents of a request")
    max_tokens: int = _limit(65_536, "tokens of a request, with those that it may generate")
    max_source: int = _limit(2048, "tokens of a prompt for an encoder-decoder")
    max_requests: int = _limit(256, "requests that are running or waiting")
    max_batch: int = _limit(32, "generations in one step of a model")
    prefix_cache: int = _limit(8192, "tokens of finished generations that a model keeps for reuse")
    read_seconds: int = _limit(30, "seconds for a request's body to arrive")
    drain_seconds: int = _limit(30, "seconds that running requests get after SIGTERM")
