"""Latency once compiled, beside eager and Inductor."""

from argparse import Namespace
from collections.abc import Sequence
from statistics import median

from bench.architectures import Architecture
from bench.engines import HALF_ERRORS
from bench.low_precision import OneRow, QuantizedBatch
from bench.peak import byte_timer, flop_timer
from bench.race import Round, limit_of, race, share_of
from bench.table import print_header, print_row, verdict
from bench.workloads import Encoder, Matmul, Model, Towers

ENGINES = "eager", "inductor", "fusewright"


def models(workloads: Sequence[Model | Architecture], settings: Namespace) -> None:
    print_header("milliseconds for a call", *ENGINES, "speed-up", "range", "goal")
    for workload, rounds in race(workloads, settings, ENGINES, {}):
        ratios = [_speed_up(r, "fusewright") for r in rounds]
        goal = workload.goal
        print_row(
            workload.name,
            *(f"{median(r[engine].median for r in rounds) * 1e3:.2f}" for engine in ENGINES),
            f"{median(ratios):.2f}x",
            f"{min(ratios):.2f}-{max(ratios):.2f}",
            verdict(f"{goal}x", median(ratios) >= goal) if goal else "",
        )


def branches(workloads: Sequence[Towers], settings: Namespace) -> None:
    ours = "fusewright", "serial"
    print_header(
        "microseconds for a call", "eager", "inductor", "streams", "no streams", "speed-ups", "goal"
    )
    for workload, rounds in race(workloads, settings, [*ENGINES, "serial"], {}):
        on, off = (median(_speed_up(r, engine) for r in rounds) for engine in ours)
        print_row(
            workload.name,
            *(
                f"{median(r[engine].median for r in rounds) * 1e6:.0f}"
                for engine in (*ENGINES, "serial")
            ),
            f"{on:.2f}x {off:.2f}x",
            verdict(f"{workload.goal}x", on >= workload.goal),
        )


def dynamic(workloads: Sequence[Encoder], settings: Namespace) -> None:
    kinds = "dynamic", "fw.compile", "exported", "saved"
    print_header("time beside a static program", "static, ms", *kinds, "goal")
    for workload, rounds in race(workloads, settings, ["fusewright", *kinds], {}):
        ratios = [median(r[k].median / r["fusewright"].median for r in rounds) for k in kinds]
        print_row(
            workload.name,
            f"{median(r['fusewright'].median for r in rounds) * 1e3:.2f}",
            *(f"{ratio:.3f}x" for ratio in ratios),
            verdict(f"{workload.goal}x", max(ratios) <= workload.goal) if workload.goal else "",
        )


def halves(workloads: Sequence[Encoder], settings: Namespace) -> None:
    print_header("speed beside float32", "float32, ms", *HALF_ERRORS, "goal")
    for workload, rounds in race(workloads, settings, ["float32", *HALF_ERRORS], {}):
        shares = [median(r["float32"].median / r[k].median for r in rounds) for k in HALF_ERRORS]
        print_row(
            workload.name,
            f"{median(r['float32'].median for r in rounds) * 1e3:.2f}",
            *(f"{share:.1%}" for share in shares),
            verdict(f"{workload.goal:.0%}", min(shares) >= workload.goal) if workload.goal else "",
        )


def matmuls(workloads: Sequence[Matmul], settings: Namespace) -> None:
    """Other work on the machine slows a matmul more than it slows the peak's loop, which loads
    nothing. "at best" shows how much: it compares our fastest call with that loop's fastest.
    "direct" is an exported program, which shows the cost of Dynamo on each call.
    """
    engines, peak = [*ENGINES, "direct"], {"limit": flop_timer(settings.threads)}
    print_header("share of the FMA peak", *engines, "at best", "peak GFLOP/s", "goal")
    for workload, rounds in race(workloads, settings, engines, peak):
        shares = {engine: share_of(rounds, engine, workload.flop) for engine in engines}
        least = {name: min(r[name].least for r in rounds) for name in ("limit", "fusewright")}
        print_row(
            workload.name,
            *(f"{share:.1%}" for share in shares.values()),
            f"{workload.flop * least['limit'] / least['fusewright']:.1%}",
            limit_of(rounds),
            verdict(f"{workload.goal:.0%}", shares["fusewright"] >= workload.goal),
        )


def quantized_batches(workloads: Sequence[QuantizedBatch], settings: Namespace) -> None:
    peak = {"limit": flop_timer(settings.threads)}
    print_header("microseconds for a call", *ENGINES, "speed-up", "goal", "FMA peak", "goal")
    for workload, rounds in race(workloads, settings, ENGINES, peak):
        ratio = median(_speed_up(r, "fusewright") for r in rounds)
        share = share_of(rounds, "fusewright", workload.flop)
        speed_goal, peak_goal = workload.speed_goal, workload.peak_goal
        print_row(
            workload.name,
            *(f"{median(r[engine].median for r in rounds) * 1e6:.0f}" for engine in ENGINES),
            f"{ratio:.2f}x",
            verdict(f"{speed_goal}x", ratio >= speed_goal) if speed_goal else "",
            f"{share:.1%}",
            verdict(f"{peak_goal:.0%}", share >= peak_goal) if peak_goal else "",
        )


def one_rows(workloads: Sequence[OneRow], settings: Namespace) -> None:
    """Eager only checks the answer: it expands the weight, and takes a second to do so."""
    bandwidth = {"limit": byte_timer(settings.threads, workloads[0].weight_bytes)}
    print_header("share of memory bandwidth", "fusewright", "memory, GB/s", "goal")
    for workload, rounds in race(workloads, settings, ["fusewright"], bandwidth):
        share = share_of(rounds, "fusewright", workload.weight_bytes)
        goal = verdict(f"{workload.goal:.0%}", share >= workload.goal)
        print_row(workload.name, f"{share:.1%}", limit_of(rounds), goal)


def _speed_up(timings: Round, engine: str) -> float:
    return min(timings["eager"], timings["inductor"]).median / timings[engine].median
