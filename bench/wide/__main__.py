import argparse
from pathlib import Path

import torch

from bench import page
from bench.wide import rows
from bench.wide.coverage import ops_without_a_row
from bench.wide.interfaces import OURS
from bench.wide.recipes import FAMILIES
from bench.wide.report import Report
from bench.wide.result import Result, rivals_in
from bench.wide.sample import sampled_rows
from bench.wide.worker import Worker

SECTION = "wide"


def _settings() -> argparse.Namespace:
    families = ", ".join([*rows.FAMILIES, "training"])
    parser = argparse.ArgumentParser(prog="python -m bench.wide", epilog=f"families: {families}")
    add = parser.add_argument
    add("--all", action="store_true", help="every variant of every recipe, and not a sample")
    add("--seed", type=int, default=0, help="chooses the sample")
    add("--only", nargs="+", default=[], metavar="GLOB", help="rows, recipes or families")
    add("--list", action="store_true", help="print the rows' names, and time nothing")
    add("--interfaces", nargs="+", choices=OURS, default=OURS)
    add("--target", default="host", help="with avx2, the rivals are held to AVX2 too")
    add("--threads", type=int, default=torch.get_num_threads())
    add("--rounds", type=int, default=7, help="the most turns that each engine takes")
    add("--journal", type=Path, metavar="JSONL", help="where to write every row's timings")
    add("--rivals-from", type=Path, metavar="JSONL", help="reuse the rivals' times in a journal")
    add("--page", type=Path, metavar="MD", help="where to write the summary")
    settings = parser.parse_args()
    if settings.page and settings.rivals_from:
        parser.error("the page takes only times that were measured side by side")
    if settings.page and (settings.only or settings.target != "host"):
        parser.error("the page takes only a whole run for the host's target")
    return settings


def main() -> None:
    settings = _settings()
    chosen = rows.chosen(settings.all, settings.seed, settings.only)
    if not chosen:
        raise SystemExit(f"no row matches {' '.join(settings.only)}")
    if settings.list:
        print("\n".join(f"{row.family:<12} {row.name}" for row in chosen))
        return
    if not settings.only and (missing := ops_without_a_row(sampled_rows(FAMILIES, settings.seed))):
        raise SystemExit(f"these ops need a recipe in bench/wide/recipes: {', '.join(missing)}")

    borrowed = rivals_in(settings.rivals_from) if settings.rivals_from else {}
    if settings.journal:
        settings.journal.write_text("", encoding="utf-8")
    print(f"{page.cpu_name()}, torch {torch.__version__}, {settings.threads} threads")
    print(f"{len(chosen)} rows, compiled for {settings.target}\n")
    report = Report(settings.interfaces)
    report.print_header("row")
    results: list[Result] = []
    with Worker(settings) as worker:
        for row in chosen:
            results.append(worker.measure(row.name, row.family, borrowed.get(row.name, {})))
            report.print_row(results[-1])
            if settings.journal:
                with settings.journal.open("a", encoding="utf-8") as journal:
                    print(results[-1].as_json(), file=journal)

    tables = report.print_summary(results)
    if any(result.borrowed for result in results):
        print(f"\nNot side by side: the rivals' times are from {settings.rivals_from}")
    if disturbed := sum(result.disturbed for result in results):
        print(f"\nOther processes took the cores during {disturbed} rows, whose times are unsound")
    if failed := [result.name for result in results if result.failures]:
        raise SystemExit(f"\n{len(failed)} rows failed: {' '.join(failed)}")
    if settings.page:
        page.write(settings.page, SECTION, tables)


if __name__ == "__main__":
    main()
