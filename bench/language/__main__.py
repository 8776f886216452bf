import argparse
import os
from argparse import Namespace
from contextlib import ExitStack, closing
from pathlib import Path

import torch
import transformers

from bench import language, page
from bench.language import measure
from bench.language.measure import Row, Trial
from bench.language.models import MODELS, Model
from bench.peak import BYTES_BEYOND_CACHES, byte_timer
from bench.race import Round, lead_of, limit_of, seconds_of, share_of, take_turns
from bench.table import TABLES, print_header, print_row

OURS = {"int8": "int8", "int4": "int4", "imported": "Q4_K_M"}  # each row's format
RIVALS = ("int8", "Q8_0"), ("int4", "Q4_0"), ("int4", "Q4_K_M"), ("imported", "Q4_K_M")
ROWS = "Q8_0", "int8", "Q4_0", "int4", "Q4_K_M", "imported"
MOST_PROMPT_ROUNDS = 3  # a prompt takes seconds, and hardly depends on the memory's varying speed


def prepare(model: Model, row: str, settings: Namespace) -> Path:
    if not model.sizes:
        model.exact_logits()
    if row in OURS:
        return model.program(OURS[row], requantize=not settings.keep_codes)
    for flash in (True, False):
        measure.long_text(model, settings, flash)
    return model.gguf(row)


def race(rows: dict[str, Row], trial: Trial, rounds: int, threads: int) -> list[Round]:
    """The rows' ways and the memory's limit take turns. Each row keeps its fastest way's times."""
    ways = {
        name: {f"{name} {i}": turn for i, turn in enumerate(row.turns_at(trial))}
        for name, row in rows.items()
    }
    turns = {way: turn for own in ways.values() for way, turn in own.items()}
    results = take_turns(turns | {"limit": byte_timer(threads, BYTES_BEYOND_CACHES)}, rounds)
    best = {name: min(own, key=lambda way: seconds_of(results, way)) for name, own in ways.items()}
    return [{name: r[way] for name, way in best.items()} | {"limit": r["limit"]} for r in results]


def compare(model: Model, rows: dict[str, Row], settings: Namespace) -> None:
    """Each rate of decoding has the share of the memory bandwidth that weights and cache take."""
    prompt, together = measure.prompt(), measure.together()
    decodings = [measure.decoding(depth) for depth in sorted(settings.depths)]
    rounds = {}
    for row in rows.values():
        row.start(alone=True)
    for trial in reversed(decodings):  # each rewinds the last one's text
        rounds[trial.title] = race(rows, trial, settings.rounds, settings.threads)
    few = min(settings.rounds, MOST_PROMPT_ROUNDS)
    rounds[prompt.title] = race(rows, prompt, few, settings.threads)
    divergences = {name: row.divergence() for name, row in rows.items()}
    for row in rows.values():
        row.start(alone=False)
    rounds[together.title] = race(rows, together, settings.rounds, settings.threads)

    trials = [prompt, *decodings, together]
    sizes = {name: row.path.stat().st_size for name, row in rows.items()}

    def cell(name: str, trial: Trial) -> str:
        rate = trial.tokens_in_a_call / seconds_of(rounds[trial.title], name)
        if trial not in decodings:
            return f"{rate:,.0f}"
        read = round(sizes[name] * model.share_read()) + model.cache_bytes(trial.start)
        return f"{rate:.1f}, {share_of(rounds[trial.title], name, read):.0%}"

    print()
    bandwidth = limit_of([r for each in rounds.values() for r in each])
    print_header(f"{model.name}, at {bandwidth} GB/s", "MB", *(x.title for x in trials), "KL")
    for name, divergence in divergences.items():
        print_row(
            f"fusewright {OURS[name]}" if name in OURS else f"llama.cpp {name}",
            f"{sizes[name] / 1e6:.0f}",
            *(cell(name, trial) for trial in trials),
            "" if divergence is None else f"{divergence:.4f}",
        )
    for ours, theirs in (pair for pair in RIVALS if rows.keys() >= set(pair)):
        print_row(
            f"{OURS[ours]} / {theirs}",
            f"{sizes[ours] / sizes[theirs]:.2f}x",
            *(f"{lead_of(rounds[trial.title], ours, [theirs]):.2f}x" for trial in trials),
            f"{divergences[ours] / divergences[theirs]:.2f}x" if divergences[theirs] else "",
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
    parser.add_argument("--rounds", type=int, default=7, help="turns at each measurement")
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
        if settings.prepare:
            continue
        with ExitStack() as stack:
            rows = {
                name: stack.enter_context(closing(Row(model, path, settings)))
                for name, path in files.items()
            }
            compare(model, rows, settings)
    if settings.page and TABLES:
        page.write(settings.page, "language", TABLES)


if __name__ == "__main__":
    main()
