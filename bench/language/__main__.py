import argparse
import multiprocessing
import os
from argparse import Namespace
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import torch
import transformers

from bench import language, page
from bench.language import measure
from bench.language.measure import PROMPT, SEQUENCES, Figures, after
from bench.language.models import MODELS, Model
from bench.peak import BYTES_BEYOND_CACHES, byte_timer
from bench.table import TABLES, print_header, print_row

OURS = {"int8": "int8", "int4": "int4", "imported": "Q4_K_M"}  # each row's format
RIVALS = ("int8", "Q8_0"), ("int4", "Q4_0"), ("int4", "Q4_K_M"), ("imported", "Q4_K_M")
ROWS = "Q8_0", "int8", "Q4_0", "int4", "Q4_K_M", "imported"


def prepare(model: Model, row: str, settings: Namespace) -> Path:
    if not model.sizes:
        model.exact_logits()
    if row in OURS:
        return model.program(OURS[row], requantize=not settings.keep_codes)
    for flash in (True, False):
        measure.long_text(model, settings, flash)
    return model.gguf(row)


def run(model: Model, row: str, path: Path, settings: Namespace) -> Figures:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        engine = measure.ours if row in OURS else measure.theirs
        return process.submit(engine, model, path, settings).result()


def compare(model: Model, files: dict[str, Path], settings: Namespace) -> None:
    """Each rate of decoding has the share of the memory bandwidth that weights and cache take."""
    depths = {after(depth): depth for depth in sorted(settings.depths)}
    titles = [f"prompt of {PROMPT}", *depths, f"{SEQUENCES} together"]
    bandwidth = 1 / byte_timer(settings.threads, BYTES_BEYOND_CACHES)(0.5).median

    def cell(figures: Figures, title: str) -> str:
        rate = figures.rates[title]
        if title not in depths:
            return f"{rate:,.0f}"
        read = figures.bytes * model.share_read() + model.cache_bytes(depths[title])
        return f"{rate:.1f}, {rate * read / bandwidth:.0%}"

    print()
    print_header(f"{model.name}, at {bandwidth / 1e9:.0f} GB/s", "MB", *titles, "KL")
    results = {}
    for row, path in files.items():
        results[row] = figures = run(model, row, path, settings)
        print_row(
            f"fusewright {OURS[row]}" if row in OURS else f"llama.cpp {row}",
            f"{figures.bytes / 1e6:.0f}",
            *(cell(figures, title) for title in titles),
            "" if figures.divergence is None else f"{figures.divergence:.4f}",
        )
    for row, rival in RIVALS:
        if (ours := results.get(row)) and (theirs := results.get(rival)):
            print_row(
                f"{OURS[row]} / {rival}",
                f"{ours.bytes / theirs.bytes:.2f}x",
                *(f"{ours.rates[title] / theirs.rates[title]:.2f}x" for title in titles),
                f"{ours.divergence / theirs.divergence:.2f}x" if theirs.divergence else "",
            )


def main() -> None:
    names = [model.name for model in MODELS]
    parser = argparse.ArgumentParser(prog="python -m bench.language", description=language.__doc__)
    parser.add_argument("--models", nargs="+", choices=names, default=names)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=ROWS)
    parser.add_argument(
        "--depths",
        nargs="+",
        type=int,
        choices=(0, 1536, 8192),
        default=(0, 1536, 8192),
        help="the tokens in the cache while decoding",
    )
    parser.add_argument("--rounds", type=int, default=3, help="repeats of each measurement")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--prepare", action="store_true", help="make the files, and time nothing")
    parser.add_argument(
        "--keep-codes", action="store_true", help="do not quantize again after fusewright changed"
    )
    parser.add_argument("--page", type=Path, metavar="MD", help="where to write the tables")
    settings = parser.parse_args()

    os.environ["TRANSFORMERS_VERBOSITY"] = "error"
    transformers.logging.disable_progress_bar()
    print(f"{page.cpu_name()}, {settings.threads} threads, tokens a second")
    for model in (model for model in MODELS if model.name in settings.models):
        files = {row: prepare(model, row, settings) for row in settings.rows}
        if not settings.prepare:
            compare(model, files, settings)
    if settings.page and TABLES:
        page.write(settings.page, "language", TABLES)


if __name__ == "__main__":
    main()
