"""With every size symbolic, results have eager's strides and writes reach eager's elements."""

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import fusewright as fw

pytestmark = pytest.mark.usefixtures("without_gradients")

INDEX = torch.tensor([[1, 0], [0, 1]])


def added_to_windows(x):
    x.unfold(0, 2, 3)[..., 1:].add_(1)
    return x * 1


def added_to_a_diagonal(x):
    x.diagonal(3).add_(1)
    return x * 1


@pytest.mark.parametrize(
    ("fn", "calls"),
    [
        (lambda x, y: x + y.permute(1, 2, 0), [[(2, 1, 1), (8, 2, 5)]]),
        (lambda x, w: F.conv1d(x, w, padding=2, dilation=2)[INDEX], [[(3, 2, 4), (5, 2, 3)]]),
        (lambda x: x.t().unfold(1, 2, 1).index_fill(0, INDEX[0], 1), [[(5, 4)]]),
        (added_to_windows, [[(9, 2)], [(2, 3)]]),
        (added_to_a_diagonal, [[(4, 5)], [(4, 3)], [(0, 5)]]),
        (lambda x: F.pad(x.t(), [0, 0, -1, 0]), [[(5, 3)]]),
        (lambda x: x[:, :0].cumsum(0).add_(1).sum(1), [[(3, 4)]]),
        (lambda x, w: F.conv1d(x, w.mT), [[(2, 4, 8), (5, 3, 4)]]),
    ],
    ids=["broadcast", "difference", "overlap", "windows", "diagonal", "cut", "empty", "filters"],
)
def test_it_matches_eager(fn, calls):
    compiled = fw.compile(fn, fallback=False)
    for shapes in calls:
        inputs = [*map(torch.randn, shapes)]
        assert_close(compiled(*map(torch.clone, inputs)), fn(*inputs), check_stride=True)


@pytest.mark.filterwarnings("ignore::fusewright.FallbackWarning")
def test_a_convolution_of_no_channels():
    compiled = fw.compile(lambda x, w: F.conv1d(x, w))
    for channels in (3, 0):
        inputs = torch.randn(2, channels, 5), torch.randn(4, channels, 2)
        assert_close(compiled(*inputs), F.conv1d(*inputs))


def test_overlapping_windows_are_laid_out_by_their_count():
    def fn(x):
        windows = x.unfold(1, 3, 1)
        return windows + windows.cumsum(2), windows.clone()

    compiled = fw.compile(fn, fallback=False)
    for length in (4, 9, 5, 4):
        x = torch.randn(2, length)
        assert_close(compiled(x), fn(x), check_stride=True)


def test_a_convolution_of_the_result_of_one_of_no_channels():
    def fn(x, first, second):
        return F.conv2d(F.conv2d(x[:, 2:-1], first, padding=1), second, padding=1)

    inputs = torch.randn(2, 3, 1, 6), torch.randn(1, 0, 3, 3), torch.randn(4, 0, 1, 3)
    with pytest.warns(fw.FallbackWarning) as warned:
        assert_close(fw.compile(fn)(*inputs), fn(*inputs))
    assert all("no kernel for empty filters" in str(x.message) for x in warned)


def test_only_an_empty_tensor_of_integers_can_be_divided_by_zero():
    compiled = fw.compile(lambda x: (x % 0, x // 0), fallback=False)
    empty = torch.ones(0, 3, dtype=torch.int64)
    assert_close(compiled(empty), (empty, empty))
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        compiled(torch.ones(2, 3, dtype=torch.int64))
