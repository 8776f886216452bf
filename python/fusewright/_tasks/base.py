"""What every pipeline has: its file's assets, and the methods of all tasks."""

import json
from typing import Any, NoReturn

from fusewright._base.errors import UnsupportedError
from fusewright._loaded.program import LoadedProgram

_METHODS = ("embed", "score", "classify", "generate", "chat", "transcribe", "detect")


class Pipeline:
    """What `pipeline` returns. A method that is not of the file's task raises UnsupportedError."""

    def __init__(self, program: LoadedProgram) -> None:
        self.program = program
        """The file's tensor functions, as `load` gives them."""
        self.task: str = program.metadata["task"]
        self.trusts_text = True
        """Whether a text may name a control token, such as `[SEP]`, as it may in the libraries."""

    def __repr__(self) -> str:
        return f"<fusewright pipeline for {self.task}: {', '.join(self.methods)}>"

    @property
    def methods(self) -> tuple[str, ...]:
        """The names of the methods that this model supports."""
        return tuple(m for m in _METHODS if getattr(type(self), m) is not getattr(Pipeline, m))

    def embed(self, *args: Any, **kwargs: Any) -> Any:
        self._refuse("embed")

    def score(self, *args: Any, **kwargs: Any) -> Any:
        self._refuse("score")

    def classify(self, *args: Any, **kwargs: Any) -> Any:
        self._refuse("classify")

    def generate(self, *args: Any, **kwargs: Any) -> Any:
        self._refuse("generate")

    def chat(self, *args: Any, **kwargs: Any) -> Any:
        self._refuse("chat")

    def transcribe(self, *args: Any, **kwargs: Any) -> Any:
        self._refuse("transcribe")

    def detect(self, *args: Any, **kwargs: Any) -> Any:
        self._refuse("detect")

    def _refuse(self, method: str) -> NoReturn:
        raise UnsupportedError(
            f"a model for {self.task} cannot {method}: it can {' and '.join(self.methods)}"
        )

    def _asset(self, name: str) -> bytes:
        if name not in self.program.assets:
            raise UnsupportedError(
                f"the file holds no {name}, so it takes only tensors: call it through fw.load, or "
                "export the model again with its tokenizer and its processor"
            )
        return self.program.assets[name]

    def _settings(self, name: str) -> Any:
        """An asset that is JSON."""
        return json.loads(self._asset(name))
