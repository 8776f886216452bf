"""A report as one web page. Everything that comes from the user's model is escaped here."""

from collections import Counter
from collections.abc import Iterable
from html import escape
from importlib.resources import files
from string import Template

from fusewright._report.drawing import draw
from fusewright._report.findings import Findings
from fusewright._report.text import describe_change, heading, summary, tally, timing


def render_page(report: Findings) -> str:
    template = Template(files(__package__).joinpath("page.html").read_text(encoding="utf-8"))
    rows = (f"<dt>{name}</dt><dd>{escape(value)}</dd>" for name, value in summary(report).items())
    return template.substitute(
        summary="".join(rows),
        drawing=draw(report),
        kernels="".join(_kernel(report, number) for number in range(len(report.kernels))),
        rewrites="".join(_rewrites(report, name, n) for name, n in report.rewrites.items()),
        remarks=_list(map(escape, dict.fromkeys(report.remarks))),
        fallbacks=_list(map(escape, dict.fromkeys(report._reasons))) or "none",
        before=escape("\n".join(report.graphs_before)),
        after=escape("\n".join(report.graphs)),
    )


def _list(items: Iterable[str]) -> str:
    entries = "".join(f"<li>{item}</li>" for item in items)
    return entries and f"<ul>{entries}</ul>"


def _kernel(report: Findings, number: int) -> str:
    kernel = report.kernels[number]

    def neighbour(other: int, type: str, reason: str) -> str:
        link = f'<a href="#kernel-{other}">kernel {other}</a>'
        return f"{link}, <code>{escape(type)}</code>: {escape(reason)}"

    edges = report.boundaries
    sections = {
        "Source": _list(f"<code>{escape(line)}</code>" for line in kernel.source.splitlines()),
        "Not fused with what it reads": _list(
            neighbour(b.producer, b.type, b.reason) for b in edges if b.consumer == number
        ),
        "Not fused with its readers": _list(
            neighbour(b.consumer, b.type, b.reason) for b in edges if b.producer == number
        ),
    }
    return (
        f'<article id="about-{number}" hidden><h2>Kernel {number}, {escape(heading(kernel))}</h2>'
        f"<p>{escape(tally(Counter(kernel.ops)))}</p><p>{escape(timing(kernel))}</p>"
        + "".join(f"<h3>{title}</h3>{body}" for title, body in sections.items() if body)
        + "</article>"
    )


def _rewrites(report: Findings, name: str, count: int) -> str:
    changes = Counter(change for change in report.changes if change.name == name)
    entries = _list(f"<code>{escape(describe_change(*item))}</code>" for item in changes.items())
    return f"<details><summary>{escape(name)}: {count}</summary>{entries}</details>"
