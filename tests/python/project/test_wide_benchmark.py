"""The choice of the wide benchmark's rows, and its checks. Nothing is timed here."""

import torch

from bench.wide import rows
from bench.wide.answers import difference
from bench.wide.coverage import ops_without_a_row
from bench.wide.recipes import FAMILIES
from bench.wide.result import Result, rivals_in
from bench.wide.sample import every_row, sampled_rows


def test_every_op_has_a_row():
    assert ops_without_a_row(sampled_rows(FAMILIES, seed=0)) == []


def test_an_op_without_a_row_is_found():
    others = {family: recipes for family, recipes in FAMILIES.items() if family != "scans"}
    assert "cummax" in ops_without_a_row(sampled_rows(others, seed=0))


def test_the_sample_gives_each_family_every_value_of_every_variant():
    def values(some):
        return {(row.family, *item) for row in some for item in vars(row.variant).items()}

    assert values(sampled_rows(rows.FAMILIES, seed=1)) == values(every_row(rows.FAMILIES))


def test_a_name_selects_one_row():
    names = [row.name for row in every_row(rows.FAMILIES)]
    assert len(set(names)) == len(names)
    name = "sin:memory:odd:bfloat16:dynamic:backward"
    assert [row.name for row in rows.chosen(False, 0, [name])] == [name]


def test_a_wrong_answer_is_found():
    recipe, right = FAMILIES["scans"][0], [torch.arange(100.0)]
    assert difference(recipe, [right[0] + 1e-4], right, lambda: right) is None
    for wrong in (
        right[0].roll(1),
        right[0].double(),
        right[0][1:],
        right[0] / right[0] * right[0],
    ):
        assert difference(recipe, [wrong], right, lambda: right)


def test_a_lead_is_over_the_faster_rival_of_this_run_or_of_a_journal(tmp_path):
    result = Result("row", "family", {"eager": [6.0], "inductor": [4.0], "compile": [2.0]})
    assert result.lead("compile") == 2
    journal = tmp_path / "journal.jsonl"
    journal.write_text(result.as_json())
    later = Result("row", "family", {"compile": [1.0]}, borrowed=rivals_in(journal)["row"])
    assert later.lead("compile") == 4
