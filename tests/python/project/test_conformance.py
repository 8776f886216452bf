"""A seeded sample of `make conformance`. It runs apart, because op_db changes global settings."""

import json
import subprocess
import sys
import textwrap
from pathlib import Path

HERE = Path(__file__).parents[1]


def run(journal, *arguments, prelude=""):
    program = f"{textwrap.dedent(prelude)}\nfrom conformance.__main__ import main\nexit(main())"
    command = [sys.executable, "-c", program, "--jobs=1", f"--journal={journal}", *arguments]
    process = subprocess.run(command, cwd=HERE, capture_output=True, text=True)
    assert journal.exists(), process.stderr
    entries = map(json.loads, journal.read_text().splitlines())
    return process, {(name, dtype): outcome for name, dtype, outcome in entries}


def test_a_sample_of_the_ops_matches_eager(tmp_path):
    process, outcomes = run(tmp_path / "journal", "--pick=100", "--samples=3")
    assert process.returncode == 0, process.stdout + process.stderr
    assert sum(outcome["samples"] > 0 for outcome in outcomes.values()) >= 90


def test_it_notices_wrong_values_errors_crashes_and_fallbacks(tmp_path):
    sabotage = """
        import os
        from fusewright._lowerings.aten import LOWERINGS
        from fusewright._lowerings.registry import aten

        LOWERINGS[aten.abs.default] = lambda out, x: abs(x) * 1.0001
        LOWERINGS[aten.acos.default] = lambda out, x: os._exit(3)
        LOWERINGS[aten.asin.default] = lambda out, x: 1 // 0
        del LOWERINGS[aten.atan.default]
    """
    names = "abs", "acos", "asin", "atan", "cos"
    process, outcomes = run(tmp_path / "journal", *names, "--dtype=float32", prelude=sabotage)
    wrong, crashes, raises, falls_back, right = (outcomes[name, "float32"] for name in names)
    assert process.returncode == 1
    assert "in eager" in wrong["wrong"][0]
    assert "status 3" in crashes["wrong"][0]
    assert "ZeroDivisionError" in raises["wrong"][0]
    assert (falls_back["fallbacks"], falls_back["wrong"]) == (["aten.atan.default"], [])
    assert (right["fallbacks"], right["wrong"], right["samples"]) == ([], [], 3)
