"""Chat templates, which run in Jinja's sandbox."""

import json
import re
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, NoReturn

from jinja2.sandbox import ImmutableSandboxedEnvironment

from fusewright._base.errors import InvalidInputError, UnsupportedError

# This pair of tags marks the assistant's words for training, and renders what it encloses.
_GENERATION_TAG = re.compile(r"(\{%[-+]?\s*(?:end)?)generation(?=\s*[-+]?%\})")


class ChatTemplate:
    def __init__(self, source: str, variables: Mapping[str, Any]) -> None:
        """`variables` are the model's own, such as `bos_token`."""
        self._variables = {"tools": None, "documents": None, **variables}
        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        environment.filters["tojson"] = _to_json
        functions = {"raise_exception": _refuse, "strftime_now": _now}
        try:
            self._template = environment.from_string(
                _GENERATION_TAG.sub(r"\1with", source), functions
            )
        except Exception as error:
            raise UnsupportedError(f"the chat template is not valid Jinja: {error}") from error

    def render(self, messages: Sequence[Mapping[str, Any]], **variables: Any) -> str:
        try:
            return self._template.render(self._variables | variables, messages=messages)
        except Exception as error:  # a template is a program
            raise InvalidInputError(f"the chat template refuses the messages: {error}") from error


def _to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    """Jinja's own filter escapes for HTML."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def _refuse(reason: str) -> NoReturn:
    raise ValueError(reason)


def _now(form: str) -> str:
    return datetime.now().strftime(form)
