"""Runs clang-tidy on C++ files, but not on one that has passed with the very same inputs."""

import argparse
import functools
import hashlib
import json
import os
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

CLANG_TIDY = "clang-tidy-22"


@functools.cache
def digest_of(path: str) -> str:
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()


@functools.cache
def version() -> str:
    return subprocess.check_output([CLANG_TIDY, "--version"], text=True)


def key_of(source: Path, entry: dict[str, str]) -> str:
    """A hash of the command, the linter, its settings, and every file that the source includes."""
    command = shlex.split(entry["command"])
    output = command.index("-o")
    listing = [*command[:output], *command[output + 2 :], "-M"]
    rule = subprocess.check_output(listing, cwd=entry["directory"], text=True)
    included = shlex.split(rule.replace("\\\n", " "))[1:]
    settings = [str(x) for folder in source.parents if (x := folder / ".clang-tidy").exists()]
    inputs = [version(), entry["command"], *map(digest_of, included + settings)]
    return hashlib.sha256("\n".join(inputs).encode()).hexdigest()


def passes(build: Path, entries: dict[Path, dict[str, str]], source: Path) -> bool:
    entry = entries.get(source)  # clang-tidy guesses the command for a file that has none
    record = entry and build / "tidy" / key_of(source, entry)
    if record and record.exists():
        return True
    done = subprocess.run(
        [CLANG_TIDY, "--quiet", "-p", build, source], capture_output=True, text=True, check=False
    )
    if done.returncode != 0:
        print(done.stdout + done.stderr, end="", flush=True)
    elif record:
        record.parent.mkdir(exist_ok=True)
        record.touch()
    return done.returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="the folder with compile_commands.json")
    parser.add_argument("sources", type=Path, nargs="+")
    given = parser.parse_args()
    commands = json.loads((given.build / "compile_commands.json").read_text())
    entries = {Path(entry["file"]).resolve(): entry for entry in commands}
    check = functools.partial(passes, given.build, entries)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(check, map(Path.resolve, given.sources)))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
