"""Size, speed and perplexity of a real language model in each format."""

import argparse
import copy
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import fusewright as fw
from bench import page, quality
from bench.table import TABLES, print_header, print_row, verdict

FORMATS = "float32", "fp8", "mxfp8", "int8"
PROMPT_TOKENS = 32
NEW_TOKENS = 32
MOST_LOSS = 0.03


def compiled(model: Any, *, dynamic: bool) -> Callable[..., Any]:
    def forward(*args: Any, **kwargs: Any) -> Any:
        return model(*args, **kwargs)

    forward.__code__ = forward.__code__.replace()  # Dynamo limits the traces of one code object
    options: Any = {"fallback": False}
    return torch.compile(
        forward, backend="fusewright", fullgraph=True, dynamic=dynamic, options=options
    )


def tokens_per_second(model: Any, step: Callable[..., Any], prompt: torch.Tensor) -> float:
    """Of greedy decoding with a KV cache. The prompt is not timed."""
    output = model(prompt[None], use_cache=True)
    start = time.perf_counter()
    for _ in range(NEW_TOKENS):
        token = output.logits[:, -1:].argmax(-1)
        output = step(token, cache=output.cache, use_cache=True)
    return NEW_TOKENS / (time.perf_counter() - start)


def megabytes(model: Any) -> float:
    return sum({x.data_ptr(): x.nbytes for x in model.state_dict().values()}.values()) / 1e6


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.language", description=__doc__)
    parser.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM2-135M")
    parser.add_argument("--rounds", type=int, default=7, help="turns that each format takes")
    parser.add_argument("--page", type=Path, metavar="MD", help="where to write the table")
    settings = parser.parse_args()

    ids = AutoTokenizer.from_pretrained(settings.model)(
        quality.text(), return_tensors="pt"
    ).input_ids[0]
    ids = ids[: (len(ids) - 1) // quality.WINDOW * quality.WINDOW + 1]  # whole windows, one shape
    original = AutoModelForCausalLM.from_pretrained(settings.model, dtype=torch.float32).eval()
    models = {name: fw.quantize(copy.deepcopy(original), name) for name in FORMATS[1:]}
    # Each row's model, and what calls it for a token and for a window.
    rows = {"float32, eager": (original, original, original)} | {
        name: (model, compiled(model, dynamic=True), compiled(model, dynamic=False))
        for name, model in ({"float32": original} | models).items()
    }

    rounds = [
        {
            name: tokens_per_second(model, step, ids[:PROMPT_TOKENS])
            for name, (model, step, _) in rows.items()
        }
        for _ in range(1 + settings.rounds)
    ][1:]  # the first one compiles
    print(f"{settings.model}, {torch.get_num_threads()} threads, {len(ids) - 1} tokens of text")
    print_header("format", "MB", "tokens/s", "to float32", "perplexity", "change", "goal")
    perplexities = {name: quality.perplexity(window, ids) for name, (_, _, window) in rows.items()}
    for name, (model, _, _) in rows.items():
        loss = perplexities[name] / perplexities["float32, eager"] - 1
        print_row(
            name,
            f"{megabytes(model):.0f}",
            f"{median(r[name] for r in rounds):.1f}",
            f"{median(r[name] / r['float32'] for r in rounds):.2f}x",
            f"{perplexities[name]:.2f}",
            f"{loss:+.2%}",
            verdict(f"{MOST_LOSS:.0%}", loss <= MOST_LOSS) if name in models else "",
        )
    if settings.page:
        page.write(settings.page, "language", TABLES)


if __name__ == "__main__":
    main()
