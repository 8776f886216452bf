"""The models, and their files in each format, which are kept in `build/language`."""

import functools
import shutil
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from huggingface_hub import snapshot_download

import fusewright as fw
from bench import quality
from bench.command import run_command
from bench.language import llama
from fusewright import _native

FOLDER = Path(__file__).parents[2] / "build" / "language"
TRAINED = "HuggingFaceTB/SmolLM2-135M"
CAPACITY = 8192  # SmolLM2 has no more positions
PACKAGE = Path(fw.__file__).parent
QUANTIZERS: dict[str, dict[str, Any]] = {"int8": {"activations": True}, "int4": {}}


@dataclass(frozen=True)
class Model:
    """SmolLM2; or with `sizes`, a random model that has its vocabulary and a tied head."""

    name: str
    model_type: str = "llama"
    sizes: dict[str, int] = field(default_factory=dict)

    @functools.cached_property
    def config(self) -> Any:
        if not self.sizes:
            return transformers.AutoConfig.from_pretrained(TRAINED)
        return transformers.AutoConfig.for_model(
            self.model_type,
            vocab_size=len(tokenizer()),
            max_position_embeddings=CAPACITY,
            tie_word_embeddings=True,
            **self.sizes,
        )

    def cache_bytes(self, tokens: int) -> int:
        """Of keys and values in 16 bits."""
        config = self.config
        head = config.hidden_size // config.num_attention_heads
        return tokens * config.num_hidden_layers * config.num_key_value_heads * head * 2 * 2

    def share_read(self) -> float:
        """The share of the weights that one token reads, which leaves out idle experts."""
        if not (experts := self.sizes.get("num_local_experts")):
            return 1
        with torch.device("meta"):
            model = transformers.AutoModelForCausalLM.from_config(self.config)
        stacked = sum(x.numel() for x in model.parameters() if x.dim() == 3)
        idle = 1 - self.sizes["num_experts_per_tok"] / experts
        return 1 - idle * stacked / model.num_parameters()

    def checkpoint(self) -> Path:
        if not self.sizes:
            return Path(snapshot_download(TRAINED, allow_patterns=["*.json", "*.safetensors"]))

        def write(folder: Path) -> None:
            torch.manual_seed(0)
            model = transformers.AutoModelForCausalLM.from_config(self.config, dtype=torch.bfloat16)
            _save(model, folder)

        return self.kept("random", write)

    def gguf(self, kind: str) -> Path:
        if kind == "BF16":
            return self.kept("BF16.gguf", lambda path: llama.convert(self.checkpoint(), path))
        return self.kept(f"{kind}.gguf", lambda path: llama.quantize(self.gguf("BF16"), kind, path))

    def program(self, kind: str, requantize: bool) -> Path:
        """Our file, from our quantizer or from GGUF. It is made again when fusewright changes."""
        source = self._quantized(kind, requantize) if kind in QUANTIZERS else self.gguf(kind)

        def write(path: Path) -> None:
            target = _native.Target("host").name
            run_command("export", source, "-o", path, "--target", target)

        return self.kept(f"{kind}.fw", write, [source, Path(_native.__file__), *_code(PACKAGE)])

    def _quantized(self, kind: str, again: bool) -> Path:
        def write(folder: Path) -> None:
            # Careful rounding takes minutes, and does not change a random model's speed.
            plain = {"calibration": []} if self.sizes and kind == "int4" else {}
            _save(fw.quantize(self._float32(), kind, **QUANTIZERS[kind], **plain), folder)

        return self.kept(kind, write, _code(PACKAGE / "_quantize") if again else ())

    def exact_logits(self) -> Path:
        """Float32's, for each of `windows()`."""

        @torch.no_grad()
        def write(path: Path) -> None:
            np.save(path, self._float32()(torch.tensor(windows())).logits.numpy())

        return self.kept("logits.npy", write)

    def _float32(self) -> Any:
        load = transformers.AutoModelForCausalLM.from_pretrained
        return load(self.checkpoint(), dtype=torch.float32)

    def kept(self, name: str, write: Callable[[Path], None], sources: Iterable[Path] = ()) -> Path:
        """A file or a folder, which is written unless it is there and newer than its sources."""
        path = FOLDER / self.name / name
        if path.exists() and all(x.stat().st_mtime <= path.stat().st_mtime for x in sources):
            return path
        print(f"making {path.relative_to(FOLDER)}", file=sys.stderr, flush=True)
        drafts = path.with_name(f"{name}.draft")  # an interrupted run leaves no half of a file
        shutil.rmtree(drafts, ignore_errors=True)
        drafts.mkdir(parents=True)
        write(drafts / name)
        if path.exists():
            path.rename(drafts / "replaced")
        (drafts / name).rename(path)
        shutil.rmtree(drafts)
        return path


def _code(folder: Path) -> Iterable[Path]:
    return folder.rglob("*.py")


def _save(model: Any, folder: Path) -> None:
    model.save_pretrained(folder)
    for file in MODELS[0].checkpoint().glob("tokenizer*.json"):
        shutil.copyfile(file, folder / file.name)


@functools.cache
def tokenizer() -> Any:
    return transformers.AutoTokenizer.from_pretrained(TRAINED)


@functools.cache
def tokens() -> list[int]:
    return tokenizer()(quality.text()).input_ids


def windows() -> list[list[int]]:
    """The texts on which divergence is measured. No quantizer has seen them."""
    return [tokens()[:512], tokens()[512:1024]]


def _sizes(layers: int, width: int, heads: int, key_heads: int, inner: int) -> dict[str, int]:
    return {
        "num_hidden_layers": layers,
        "hidden_size": width,
        "num_attention_heads": heads,
        "num_key_value_heads": key_heads,
        "intermediate_size": inner,
    }


_EXPERTS = {"num_local_experts": 8, "num_experts_per_tok": 2}
MODELS = [
    Model("smollm2"),
    Model("0.5b", sizes=_sizes(28, 1024, 16, 4, 4096)),
    Model("3b", sizes=_sizes(28, 3072, 24, 8, 8192)),
    Model("experts", "mixtral", _sizes(12, 1024, 16, 4, 2048) | _EXPERTS),
]
