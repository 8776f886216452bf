"""A call that raises leaves no mutated input, and no saved state, half updated."""

import copy

import pytest
import torch
from torch.export import export

import fusewright as fw

SIZE = 40_000  # several tasks, so that some have finished when the last one fails


def indices(bad):
    places = torch.arange(SIZE) % 5
    places[-1] = 9 if bad else 4
    return places


def gather_into(target, other, table, places):
    target.add_(table[places])


def scatter_into(target, other, table, places):
    target[:5].index_add_(0, places, other)


def scatter_after_scaling(target, other, table, places):
    other.copy_(table[places])
    target.mul_(2)
    target[places] = other


def second_of_two(target, other, table, places):
    looked_up = table[places]
    target[:8] = 1.0
    other.add_(looked_up)


def scatter_ahead_of_its_use(target, other, table, places):
    looked_up = table[places]
    target[torch.arange(3)] = 7.0
    return looked_up + target.sum()


def piece_from_a_reduction(target, other, table, places):
    total = other.sum(0, keepdim=True)
    looked_up = table[places]
    target.copy_(torch.cat([total, looked_up[1:]]))


def copied_later(target, other, table, places):
    scattered = target.index_fill(0, torch.arange(3), 7.0)
    joined = torch.cat([other[:3] + 1, other[3:]])
    looked_up = table[places]
    target.copy_(scattered)
    other[0:SIZE] = joined
    return looked_up


def divide(target, other, table, places):
    target.copy_(target.long() // (places - 9))


def asserted(target, other, table, places):
    total = other.sum(0, keepdim=True)
    torch._assert_async((places < 5).all(), "a place is too large")
    target.copy_(torch.cat([total, target[1:]]))


@pytest.mark.parametrize(
    "function",
    [
        gather_into,
        scatter_into,
        scatter_after_scaling,
        second_of_two,
        scatter_ahead_of_its_use,
        piece_from_a_reduction,
        copied_later,
        divide,
        asserted,
    ],
)
def test_inputs_are_left_alone_and_the_next_call_works(function):
    compiled = torch.compile(function, backend="fusewright", fullgraph=True)
    before = [torch.randint(9, (size,)).float() for size in (SIZE, SIZE, 5)]
    actual, expected = copy.deepcopy(before), copy.deepcopy(before)
    with pytest.raises((IndexError, RuntimeError), match=r"out of range|by zero|too large"):
        compiled(*actual, indices(bad=True))
    torch.testing.assert_close(actual, before, rtol=0, atol=0)

    results = compiled(*actual, indices(bad=False)), function(*expected, indices(bad=False))
    torch.testing.assert_close((actual, results[0]), (expected, results[1]))


class Cache(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("keys", torch.zeros(4, 512, 16))
        self.register_buffer("values", torch.zeros(4, 512, 16))

    def forward(self, x, places):
        self.keys.index_copy_(1, places, x)
        self.values.index_copy_(1, places, x * 2)
        return self.keys.sum() + self.values.sum()


def test_a_cache_is_checked_and_still_updated_in_place():
    cache = Cache()
    report = fw.explain(cache, torch.ones(4, 3, 16), torch.tensor([0, 1, 2]))
    assert "check" in [kernel.kind for kernel in report.kernels]
    assert report.peak_memory < cache.keys.nbytes / 8


def test_a_saved_programs_state_outlasts_a_bad_index(tmp_path):
    x = torch.ones(4, 3, 16)
    exported = export(Cache(), (x, torch.tensor([0, 1, 2])))
    fw.compile(exported).save(tmp_path / "cache.fw", targets=["host"])
    program = fw.load(tmp_path / "cache.fw")
    with pytest.raises(IndexError, match="index 512 is out of range"):
        program(x, torch.tensor([5, 6, 512]))
    assert program(x, torch.tensor([0, 1, 2])) == 3 * x.sum()
