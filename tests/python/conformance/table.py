"""The outcomes, as a summary and as docs/operators.md."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import TypeAlias

import torch

from conformance.outcome import Outcome
from conformance.samples import DTYPES
from conformance.workers import Job

Outcomes: TypeAlias = Mapping[Job, Outcome]

_SPECIALIST = ("linalg.", "fft.", "sparse.", "special.")

_PAGE = """\
# Operators

`make conformance` writes this page. It compiles PyTorch {version}'s own operator samples (`op_db`)
with `torch.compile(fullgraph=True)`, and compares them with eager.

{summary}

An op is an entry of `op_db` with a sample that `aot_eager` can run. The first two counts exclude
`linalg`, `fft`, `sparse` and `special`, and the last two include them. An op needs no fallback if
none of its samples does.

## Method

- Each op runs {samples} in each dtype, with static sizes and no gradients.
- Dtypes, shapes, strides, aliasing and the inputs afterwards must be eager's.
- A float must be close to eager's result or to eager's float64 result, or else have an error
  against float64 no larger than eager's worst. Close means `torch.testing.assert_close`'s default
  tolerance, or the widest that `op_db` states for the op on a CPU. Convolutions may also use its
  tolerances for GPUs, which likewise add in another order.
- Random and uninitialized results ({without_values} samples) are compared in all but their values.
- An index from an unstable sort, `topk`, `kthvalue`, a median or `mode` may point at any of several
  equal elements.

`make conformance ARGS="'*pool*' --samples 0 --dynamic"` runs all samples of some ops, with symbolic
sizes, and leaves this page alone. `ARGS=--help` lists the options, such as `--channels-last`,
and `--direct`, which goes through `fw.compile` and then tries larger sizes and sizes of 1.

## Support

"yes": compiled. "falls back": [PyTorch runs](usage.md#fallbacks) a part of some sample. Blank: the
op has no sample in that dtype that `aot_eager` can run. `F` is `torch.nn.functional`.

{support}

`aot_eager` can run no sample of these, which break the graph or have no CPU kernel: {untraceable}.

## Differences that come from tracing

Here the result is that of `aot_eager`, or has the strides that PyTorch's fake tensors report, and
eager's differs. One example of each:

{inherited}
"""


def _table(header: Iterable[str], rows: Iterable[Iterable[object]]) -> str:
    lines = ["| " + " | ".join(map(str, row)) + " |" for row in (header, *rows)]
    rule = "|---" * lines[0].count(" | ") + "|---|"
    return "\n".join([lines[0], rule, *lines[1:]])


def _names(names: Iterable[str]) -> str:
    short = (name.replace("nn.functional.", "F.") for name in names)
    return ", ".join(f"`{name}`" for name in sorted(short, key=str.lower))


def summary(outcomes: Outcomes) -> str:
    rows = []
    for dtype in DTYPES:
        run = {name: outcome for (name, kind), outcome in outcomes.items() if kind == dtype}
        general = [o for name, o in run.items() if o.samples and not name.startswith(_SPECIALIST)]
        compiled = sum(not outcome.fallbacks for outcome in general)
        share = f"{compiled} ({compiled / max(len(general), 1):.1%})"
        samples = sum(outcome.samples for outcome in run.values())
        wrong = sum(len(outcome.wrong) for outcome in run.values())
        if run:
            rows.append([dtype, len(general), share, samples, wrong])
    return _table(["dtype", "Ops", "Need no fallback", "Samples", "Wrong or crashed"], rows)


def _status(outcome: Outcome | None) -> str:
    if outcome and outcome.wrong:
        return "WRONG"
    if not outcome or not outcome.samples:
        return ""
    return "falls back" if outcome.fallbacks else "yes"


def _inherited(outcomes: Outcomes) -> str:
    notes: dict[str, list[str]] = defaultdict(list)
    for (name, _), outcome in outcomes.items():
        notes[name] += outcome.inherited
    rows = [
        (_names([n]), len(found), f"`{found[0]}`") for n, found in sorted(notes.items()) if found
    ]
    return _table(["Op", "Samples", "Example"], rows)


def page(outcomes: Outcomes, most: int) -> str:
    groups: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for name in {name for name, _ in outcomes}:
        groups[tuple(_status(outcomes.get((name, dtype))) for dtype in DTYPES)].append(name)
    untraceable = groups.pop(("",) * len(DTYPES), [])
    order = sorted(
        groups, key=lambda row: [("yes", "", "falls back", "WRONG").index(s) for s in row]
    )
    order.sort(key=lambda row: "falls back" in row)
    return _PAGE.format(
        version=torch.__version__.partition("+")[0],
        summary=summary(outcomes),
        samples=f"up to {most} samples, chosen by a fixed seed," if most else "all its samples",
        without_values=sum(outcome.without_values for outcome in outcomes.values()),
        support=_table([*DTYPES, "Ops"], ([*row, _names(groups[row])] for row in order)),
        untraceable=_names(untraceable),
        inherited=_inherited(outcomes),
    )
