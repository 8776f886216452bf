"""Writes the benchmark's tables into the performance page, between the comments that name them."""

import re
from collections.abc import Sequence
from pathlib import Path

from bench.table import Table
from fusewright import _native

_NAMES = {
    ("25", "1"): "Zen 3",
    ("25", "17"): "Zen 4",
    ("26", "2"): "Zen 5",
    ("6", "143"): "Sapphire Rapids",
}


def cpu_name() -> str:
    """By family and model, since a virtual machine's CPU often has a vague name."""
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    fields = {key.strip(): value.strip() for key, _, value in (x.partition(":") for x in lines)}
    family, model = fields.get("cpu family", ""), fields.get("model", "")
    name = _NAMES.get((family, model), f"{fields.get('vendor_id')} family {family}, model {model}")
    return f"{name}, target {_native.Target('host').name}"


def write(page: Path, section: str, tables: Sequence[Table]) -> None:
    text, start = page.read_text(encoding="utf-8"), f"<!-- {section} -->\n"
    body = "\n".join([*map(_markdown, tables), f"*On {cpu_name()}.*\n"])
    text, count = re.subn(
        f"{re.escape(start)}.*?<!-- end -->",
        lambda _: f"{start}{body}<!-- end -->",
        text,
        flags=re.S,
    )
    if count != 1:
        raise SystemExit(f"{page} should have one place for the tables of {section}")
    page.write_text(text, encoding="utf-8")


def _markdown(table: Table) -> str:
    """Goals guide the developers, and stay off the page."""
    kept = [i for i, column in enumerate(table[0]) if column != "goal"]
    header, *rows = ([row[i].strip() for i in kept] for row in table)
    lines = [header, ["---", *["--:"] * (len(kept) - 1)], *rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)
