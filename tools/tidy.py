"""Runs clang-tidy on C++ files, but not on one that has passed with the very same inputs.

Nine tenths of its time go into headers, so the files of a target are checked as one, joined end to
end. A file that does not pass there, perhaps only because a name of its clashes with a neighbor's,
is checked alone, and only that verdict is reported.
"""

import argparse
import bisect
import functools
import hashlib
import itertools
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

CLANG_TIDY = "clang-tidy-22"
ROOT = Path(__file__).resolve().parents[1]
# A macro's definition makes readability-duplicate-include forget the includes before it.
SEPARATOR = "#define FW_NEXT_FILE\n#undef FW_NEXT_FILE\n"


@dataclass(frozen=True)
class Source:
    path: Path
    flags: tuple[str, ...] | None = None
    """None if the build has no command for it, and clang-tidy has to guess one."""
    record: Path | None = None
    """The file whose existence says that it has passed."""

    def mark_passed(self) -> None:
        if self.record:
            self.record.parent.mkdir(parents=True, exist_ok=True)
            self.record.touch()


@functools.cache
def digest_of(path: str) -> str:
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()


@functools.cache
def version() -> str:
    return subprocess.check_output([CLANG_TIDY, "--version"], text=True)


def source_at(path: Path, entry: dict[str, str] | None, records: Path) -> Source:
    """Its record is named by a hash of the flags, the linter, its settings and every include."""
    if entry is None:
        return Source(path)
    command = shlex.split(entry["command"])
    compiler, *flags = command[: command.index("-o")]
    rule = subprocess.check_output([compiler, *flags, "-M", path], text=True)
    included = shlex.split(rule.replace("\\\n", " "))[1:]
    settings = [str(x) for folder in path.parents if (x := folder / ".clang-tidy").exists()]
    in_any_clone = " ".join([*flags, str(path)]).replace(str(ROOT), "")
    inputs = [version(), in_any_clone, *map(digest_of, included + settings)]
    key = hashlib.sha256("\n".join(inputs).encode()).hexdigest()
    return Source(path, tuple(flags), records / key)


def clang_tidy(*arguments: str | Path) -> subprocess.CompletedProcess[str]:
    command = [CLANG_TIDY, "--quiet", *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def passes_alone(build: Path, source: Source) -> bool:
    done = clang_tidy("-p", build, source.path)
    if done.returncode != 0:
        print(done.stdout + done.stderr, end="", flush=True)
        return False
    source.mark_passed()
    return True


def suspects_in(batch: list[Source]) -> list[Source]:
    """Checks them as one file. They have the same folder and the same flags."""
    first = batch[0]
    texts = [source.path.read_text(encoding="utf-8") + SEPARATOR for source in batch]
    with tempfile.TemporaryDirectory() as folder:
        joined, settings = Path(folder, "joined.cpp"), Path(folder, "settings")
        joined.write_text("".join(texts), encoding="utf-8")
        settings.write_text(clang_tidy("--dump-config", first.path, "--").stdout, encoding="utf-8")
        flags = [*(first.flags or ()), "-ferror-limit=0", f"-iquote{first.path.parent}"]
        done = clang_tidy(f"--config-file={settings}", joined, "--", *flags)
    if done.returncode == 0:
        return []
    last_lines = list(itertools.accumulate(text.count("\n") for text in texts))
    lines = re.findall(r"joined\.cpp:(\d+):\d+: error", done.stdout)
    blamed = {bisect.bisect_left(last_lines, int(line)) for line in lines}
    return [source for number, source in enumerate(batch) if number in blamed] or batch


def seems_to_waste_a_using(source: Source) -> bool:
    """In a batch, a neighbor's use of the name would hide that."""
    text = re.sub(r'"(?:\\.|[^"\\\n])*"|//.*', "", source.path.read_text(encoding="utf-8"))
    names = re.findall(r"^using [\w:]+::(\w+);|^namespace (\w+) =", text, re.M)
    uses = Counter(re.findall(r"(?<![\w:.])\w+", text))
    return any(uses[name] == 0 if name else uses[alias] == 1 for name, alias in names)


def left_to_check_alone(batch: list[Source]) -> list[Source]:
    alone = list(filter(seems_to_waste_a_using, batch))
    batch = [source for source in batch if source not in alone]
    while len(batch) > 1:
        suspects = suspects_in(batch)
        if not suspects:
            for source in batch:
                source.mark_passed()
            return alone
        alone += suspects
        batch = [source for source in batch if source not in suspects]
    return alone + batch


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="the folder with compile_commands.json")
    parser.add_argument("sources", type=Path, nargs="+")
    given = parser.parse_args()
    commands = json.loads((given.build / "compile_commands.json").read_text())
    entries = {Path(entry["file"]).resolve(): entry for entry in commands}
    records = Path(os.environ.get("FUSEWRIGHT_TEST_CACHE") or given.build) / "tidy"
    paths = [path.resolve() for path in given.sources]

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        batches: dict[object, list[Source]] = defaultdict(list)
        for source in pool.map(lambda path: source_at(path, entries.get(path), records), paths):
            if not (source.record and source.record.exists()):
                batches[source.path.parent, source.flags or source.path].append(source)
        left = pool.map(left_to_check_alone, sorted(batches.values(), key=len, reverse=True))
        alone = list(itertools.chain.from_iterable(left))
        results = list(pool.map(functools.partial(passes_alone, given.build), alone))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
