"""Compare the architectures with eager. A whole run also writes docs/models.md."""

import argparse
import fnmatch
import logging
import os
import resource
import sys
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

import torch
import transformers

from conformance import workers
from conformance.outcome import Outcome
from zoo import trial
from zoo.specimens import ARCHITECTURES, SHAPES

PAGE = Path(__file__).parents[3] / "docs" / "models.md"
_MOST_BYTES = 12 << 30

_TEXT = """\
# Models

`make zoo` writes this page. It runs each architecture of `transformers` {version} through
[`fw.compile`](capture.md), and compares it with eager. Of the {built} that can be made tiny,
{clean} ({share:.1%}) match with no fallback, and {wrong} give a wrong answer. In {inherited} more,
the library's own code for compilers differs from its code for eager, under `torch.compile` too.

## Method

- The default config of each `AutoModel` is cut down to two layers and small widths, with random
  weights. {unbuilt} more architectures are left out, because no such config runs in eager.
- One compiled function takes batches of {shapes}, with padding.
- Every tensor of the result, those in a KV cache included, must be within {tolerance:g} of its
  largest value. In {loose} models a result may be further off, up to ten times as far as eager
  itself moves when each weight changes by its last bit: these draw random numbers, or choose among
  near ties.

`make zoo ARGS="'*bert*'"` runs some architectures, and leaves this page alone.

## Results

| Result | Architectures |
|---|---|
{rows}
"""


def _result(outcome: Outcome) -> str:
    if outcome.wrong:
        return "WRONG"
    if outcome.inherited:
        return "differs: the library computes something else if `torch.compiler.is_compiling()`"
    if outcome.fallbacks:
        return "falls back: " + ", ".join(f"`{x}`" for x in sorted(outcome.fallbacks))
    return "one compilation" if outcome.compiles == 1 else "one compilation for each of some shapes"


def page(outcomes: Mapping[str, Outcome]) -> str:
    built = {name: x for name, x in outcomes.items() if x.samples or x.wrong}
    groups = defaultdict(list)
    for name in sorted(built):
        groups[_result(built[name])].append(name)
    clean = sum(not (x.wrong or x.fallbacks or x.inherited) for x in built.values())
    order = sorted(groups, key=lambda result: (not result.startswith("one"), result))
    return _TEXT.format(
        version=transformers.__version__,
        built=len(built),
        unbuilt=len(outcomes) - len(built),
        clean=clean,
        share=clean / max(len(built), 1),
        wrong=len(groups.get("WRONG", ())),
        inherited=sum(bool(x.inherited) for x in built.values()),
        loose=sum(bool(x.without_values) for x in built.values()),
        shapes=", ".join(f"{rows} x {length}" for rows, length in SHAPES),
        tolerance=trial.TOLERANCE,
        rows="\n".join(f"| {result} | {', '.join(groups[result])} |" for result in order),
    )


def _limited(architecture: str) -> Outcome:
    """A config that stays large must not take the machine's memory."""
    resource.setrlimit(resource.RLIMIT_DATA, (_MOST_BYTES, _MOST_BYTES))
    return trial.run(architecture)


def main() -> int:
    parser = argparse.ArgumentParser(prog="zoo", description=__doc__)
    parser.add_argument("names", nargs="*", help="only those that match one of these")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    settings = parser.parse_args()
    patterns = settings.names or ["*"]
    jobs = [(x,) for x in ARCHITECTURES if any(fnmatch.fnmatchcase(x, p) for p in patterns)]
    torch.set_num_threads(1)
    logging.disable()

    outcomes = {}
    for (name,), outcome in workers.run_all(_limited, jobs, settings.jobs):
        outcomes[name] = outcome
        if outcome.samples or outcome.wrong:
            print(f"{name}: {_result(outcome)}", *(x[-500:] for x in outcome.wrong[:1]), flush=True)
    text = page(outcomes)
    print(text.split("\n\n")[1])
    if not settings.names:
        PAGE.write_text(text)
    return int(any(outcome.wrong for outcome in outcomes.values()))


if __name__ == "__main__":
    sys.exit(main())
