"""A GGUF file in the place of a model's folder: it holds the config and the tokenizer too."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import transformers
from tokenizers import pre_tokenizers

from fusewright._base.errors import InvalidInputError
from fusewright._hub.repository import Repository
from fusewright._hub.tasks import GENERATION
from fusewright._quantize.loading import load_gguf, open_gguf

# llama.cpp's names for ways to split a text, which transformers takes for GPT-2's.
_AS_GPT2 = {"gpt-2", "phi-2", "mpt", "olmo"}
_DIGITS_FIRST = {"smollm", "starcoder", "refact", "command-r", "codeshell", "exaone", "minerva-7b"}


class GgufRepository(Repository):
    def __init__(self, name: str) -> None:
        self.name, self._file = name, open_gguf(name)
        self.config = transformers.AutoConfig.for_model(**self._file.settings)
        self.is_quantized = self._file.is_quantized
        self.modules, self.sentence_transformers_class, self.base = [], None, None

    def files(self) -> Iterator[Path]:
        return iter(self._file.parts)

    def infer_task(self) -> str:
        return GENERATION

    def load(self, model_class: Any, task: str, reads_pooler: bool, **options: Any) -> Any:
        return load_gguf(self._file, model_class, torch.float32, activations=True)

    def load_tokenizer(self) -> Any:
        """None if the file has no vocabulary, or splits text in a way that is not known here."""
        from transformers.integrations.gguf import gguf_tokenizer_mapping as known

        kind, split = (self._file.metadata.get(f"tokenizer.ggml.{key}") for key in ("model", "pre"))
        splits = {*known.GGUF_PRE_TOKENIZER_SPLITS, *_AS_GPT2, *_DIGITS_FIRST}
        if kind != "llama" and (kind != "gpt2" or split not in splits):
            return None
        first = self._file.parts[0]
        try:
            architecture, vocabulary, options = known.get_gguf_tokenizer(str(first))
            backend, _ = known.convert_gguf_tokenizer(architecture, vocabulary)
        except Exception as error:  # the tokenizers library raises plain exceptions
            raise InvalidInputError(f"the tokenizer in {first} is damaged: {error!r}") from error
        if split in _DIGITS_FIRST:
            digits = pre_tokenizers.Digits(individual_digits=True)
            backend.pre_tokenizer = pre_tokenizers.Sequence([digits, backend.pre_tokenizer])
        # `from_pretrained` would prefer any tokenizer.json that lies beside the file.
        build: Any = transformers.TokenizersBackend
        return build(tokenizer_object=backend, **options)
