"""torch.distributed, with two gloo ranks on the loopback interface."""

import json
import os
import re
import socket
import subprocess
import sys
from pathlib import Path

from support import ranks

EXAMPLE = Path(__file__).parents[4] / "examples" / "distributed.py"
ENVIRONMENT = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}


def test_two_ranks(tmp_path, subtests):
    """One pair of processes runs every case, because they are slow to start."""
    commands = [
        [sys.executable, ranks.__file__, tmp_path, str(rank)] for rank in range(ranks.RANKS)
    ]
    processes = [subprocess.Popen(command, env=ENVIRONMENT) for command in commands]
    try:
        assert [process.wait(900) for process in processes] == [0] * ranks.RANKS
    finally:
        for process in processes:
            process.kill()
    outcomes = [json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(ranks.RANKS)]
    for name in (case.__name__ for case in ranks.CASES):
        with subtests.test(name):
            for outcome in outcomes:
                assert outcome[name] == "passed"


def test_the_example_learns():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    command = [*torchrun, "--master-addr=127.0.0.1", f"--master-port={port}", EXAMPLE]
    printed = subprocess.check_output(command, env=ENVIRONMENT, text=True, timeout=900)
    first, *_, last = map(float, re.findall(r"loss (\S+)", printed))
    assert last < first / 4
    assert "3 graphs compiled, 0 fallbacks" in printed
