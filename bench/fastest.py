"""Against every peer, and against the machine's own limits."""

from argparse import Namespace
from collections.abc import Sequence
from contextlib import ExitStack
from statistics import geometric_mean, median

from bench import chart
from bench.engines import HALF_ERRORS, Engine, check_answer
from bench.peak import BYTES_BEYOND_CACHES, byte_timer, flop_timer
from bench.race import Round, lead_of, limit_of, race, seconds_of, share_of, take_turns
from bench.suite import NETWORKS, Cost, Decoding, Network, TypedLayer
from bench.table import print_header, print_row, verdict

PYTORCH = "eager", "inductor"
PEERS = *PYTORCH, "inductor-frozen", "onnxruntime", "openvino"
# For each way to run us: its rivals, and the least lead on each model and as a geometric mean.
GOALS = {"fusewright": (PYTORCH, 1.2, 1.6), "frozen": (PEERS, 1.05, 1.35)}
SCALING_GOAL = 0.92
ODD_WIDTH_GOAL = 1.1


def networks(workloads: Sequence[Network], settings: Namespace) -> None:
    engines = [*PEERS, *GOALS]
    limits = {
        "flop": flop_timer(settings.threads),
        "byte": byte_timer(settings.threads, BYTES_BEYOND_CACHES),
    }
    print_header("milliseconds for a call", *engines, "GFLOP/s, GB/s")
    results = {}
    for workload, rounds in race(workloads, settings, engines, limits):
        results[workload.name] = rounds
        times = (f"{seconds_of(rounds, engine) * 1e3:.2f}" for engine in engines)
        print_row(workload.name, *times, ", ".join(limit_of(rounds, name) for name in limits))

    for engine in GOALS:
        print()
        _print_leads(engine, workloads, results)
    if settings.chart and len(workloads) == len(NETWORKS):
        speeds = {
            w.title: {e: lead_of(results[w.name], e, ["eager"]) for e in engines} for w in workloads
        }
        settings.chart.write_text(chart.draw(speeds), encoding="utf-8")


def _print_leads(
    engine: str, workloads: Sequence[Network], results: dict[str, list[Round]]
) -> None:
    rivals, each, overall = GOALS[engine]
    print_header(engine, "of the limit", "lead", "goal")
    leads = [lead_of(results[workload.name], engine, rivals) for workload in workloads]
    for workload, lead in zip(workloads, leads, strict=True):
        share = _share_of_limit(results[workload.name], engine, workload.cost)
        print_row(workload.name, f"{share:.0%}", f"{lead:.2f}x", verdict(f"{each}x", lead >= each))
    mean = geometric_mean(leads)
    print_row("geometric mean", "", f"{mean:.2f}x", verdict(f"{overall}x", mean >= overall))


def _share_of_limit(rounds: Sequence[Round], engine: str, cost: Cost) -> float:
    """Of the tighter one. Work that is skipped counts as done, so this can pass 100%."""
    return max(
        share_of(rounds, engine, cost.flop, "flop"),
        share_of(rounds, engine, cost.weight_bytes, "byte"),
    )


def odd_widths(workloads: Sequence[Network], settings: Namespace) -> None:
    peers = "onnxruntime", "openvino"
    engines = [*peers, "frozen"]
    print_header("milliseconds for a call", *engines, "lead", "goal")
    for workload, rounds in race(workloads, settings, engines, {}):
        lead = lead_of(rounds, "frozen", peers)
        print_row(
            workload.name,
            *(f"{seconds_of(rounds, engine) * 1e3:.2f}" for engine in engines),
            f"{lead:.2f}x",
            verdict(f"{ODD_WIDTH_GOAL}x", lead >= ODD_WIDTH_GOAL),
        )


def decoding(workloads: Sequence[Decoding], settings: Namespace) -> None:
    print_header("share of memory bandwidth", "ms a token", "saved", "memory, GB/s", "goal")
    for workload in workloads:
        weights = workload.weight_bytes()
        bandwidth = {"limit": byte_timer(settings.threads, weights)}
        [(_, rounds)] = race([workload], settings, ["saved"], bandwidth)
        share = share_of(rounds, "saved", weights * workload.steps)
        print_row(
            workload.name,
            f"{seconds_of(rounds, 'saved') / workload.steps * 1e3:.2f}",
            f"{share:.1%}",
            limit_of(rounds),
            verdict(f"{workload.goal:.0%}", share >= workload.goal),
        )


def typed_layers(workloads: Sequence[TypedLayer], settings: Namespace) -> None:
    peers = [*PYTORCH, "onnxruntime", "openvino"]
    engines = [*peers, "typed"]
    print_header("microseconds for a call", *engines, "lead", "goal")
    for workload, rounds in race(workloads, settings, engines, {}, HALF_ERRORS["float16"]):
        lead = lead_of(rounds, "typed", peers)
        print_row(
            workload.name,
            *(f"{seconds_of(rounds, engine) * 1e6:.1f}" for engine in engines),
            f"{lead:.2f}x",
            verdict(f"{workload.goal}x", lead >= workload.goal),
        )


def threads(workloads: Sequence[Network], settings: Namespace) -> None:
    print_header("gain from a second thread", "FMA loop", *GOALS, "goal")
    for workload in workloads:
        with ExitStack() as stack:
            expected, _ = stack.enter_context(Engine("eager", 2)).load(workload)
            turns = {f"loop {count}": flop_timer(count) for count in (1, 2)}
            for name, count in ((name, count) for name in GOALS for count in (1, 2)):
                engine = stack.enter_context(Engine(name, count))
                check_answer(name, engine.load(workload)[0], expected)
                turns[f"{name} {count}"] = engine.time
            rounds = take_turns(turns, settings.rounds)
        shares = [median(_gain(r, name) / _gain(r, "loop") for r in rounds) for name in GOALS]
        print_row(
            workload.name,
            f"{median(_gain(r, 'loop') for r in rounds):.2f}x",
            *(f"{share:.1%} of it" for share in shares),
            verdict(f"{SCALING_GOAL:.0%}", min(shares) >= SCALING_GOAL),
        )


def _gain(timings: Round, name: str) -> float:
    return timings[f"{name} 1"].median / timings[f"{name} 2"].median


def memory(workloads: Sequence[Network], settings: Namespace) -> None:
    """Each process builds the model and calls it. `aot_eager` shows what tracing alone takes."""
    engines = "eager", "aot_eager", "fusewright"
    print_header("peak MB of a process", *engines, "goal")
    for workload in workloads:
        peaks = []
        for name in engines:
            with Engine(name, settings.threads) as engine:
                engine.load(workload)
                engine.time(0)
                peaks.append(engine.peak_bytes() / 1e6)
        goal = verdict("eager's", peaks[-1] <= peaks[0])
        print_row(workload.name, *(f"{peak:.0f}" for peak in peaks), goal)
