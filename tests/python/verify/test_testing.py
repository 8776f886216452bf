"""`fw.testing.check`."""

import pytest
import torch

import fusewright as fw
from fusewright._verify.variants import variants


def test_indices_stay_valid_and_shared_sizes_change_together():
    def look_up(table, rows, weights):
        return (table[rows] * weights[:, None]).amax(0)

    arguments = torch.randn(7, 2), torch.tensor([6, 0, 3]), torch.randn(3)
    before = fw.stats().compiles
    with torch._dynamo.config.patch(recompile_limit=1):
        outcomes = fw.testing.check(look_up, *arguments)
    assert fw.stats().compiles - before >= 8
    skipped = {name: why for name, why in outcomes.items() if why != "ok"}
    assert list(skipped) == ["channels-last", "empty: size 0 for 7", "empty: size 0 for 3"]
    assert "eager raises IndexError" in skipped["empty: size 0 for 3"]
    assert {"size 1 for 7", "size 1 for 3", "empty: size 0 for 2", "NaN"} < outcomes.keys()


def test_the_variants_have_the_layouts_that_they_name():
    x = torch.randn(2, 3, 4, 5)
    made = {name: changes[0](x) for name, changes in variants([x])}
    for name in ("non-contiguous", "transposed", "channels-last", "offset"):
        assert made[name].equal(x)
    assert made["non-contiguous"].stride(-1) == 2
    assert made["transposed"].stride(-2) == 1
    assert made["channels-last"].is_contiguous(memory_format=torch.channels_last)
    assert made["offset"].storage_offset() == 1
    assert made["broadcast"].stride(0) == 0
    assert made["size 1 for 4"].shape == (2, 3, 1, 5)
    assert made["signed zeros"][made["signed zeros"] == 0].signbit().sum() == 1


@pytest.mark.parametrize(
    ("variant", "pattern", "replacement"),
    [
        ("NaN", lambda x: torch.where(x > 0, x, 0), lambda x: x.relu()),
        ("signed zeros", lambda x: x.reciprocal().signbit(), lambda x: x < 0),
    ],
)
def test_a_failure_names_the_variant_and_the_culprit(tmp_path, variant, pattern, replacement):
    rule = fw.rule(pattern=pattern, name="naive")(replacement)
    with pytest.raises(AssertionError, match=rf"(?s)inputs '{variant}'.*the rule naive"):
        fw.testing.check(pattern, torch.randn(4), rules=[rule], folder=tmp_path)


def test_it_never_passes_without_a_comparison():
    with pytest.raises(AssertionError, match="nothing was compiled"):
        fw.testing.check(torch.compiler.disable(lambda x: x + 1), torch.ones(2))
    with pytest.raises(IndexError):
        fw.testing.check(lambda x, i: x[i], torch.ones(2), torch.tensor([2]))
