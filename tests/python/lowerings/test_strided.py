"""`as_strided` and its relatives, which see the storage behind a tensor."""

import warnings

import pytest
import torch
from torch.testing import assert_close

import fusewright as fw
from support.harness import EXACT, Wrap, assert_matches_eager, each

TWELVE = fw.Tensor((12,), torch.float32)

OF_NEW_TENSORS = {
    "of a slice": lambda x: (x * 2)[1:].as_strided((2, 3), (1, 2), 1) + 1,
    "in place": lambda x: (x * 2)[1:].as_strided((2, 3), (0, 5)) + 1,
    "of a clone": lambda x: x.clone().as_strided((2, 3), (1, 2), 1) + 1,
    "of a transpose": lambda x: (x.t() * 2).as_strided((3, 2, 2), (4, 1, 1), 2) + 1,
    "frames": lambda x: (x * 2).as_strided((x.shape[0] - 1, 2 * x.shape[1]), (x.shape[1], 1)) + 1,
    "empty": lambda x: (x * 2).as_strided((0, 3), (1, 2)) + 1,
    "scatter": lambda x: (x * 2).as_strided_scatter(x[:2, :3], (2, 3), (1, 4), 2),
}


def written_through(x):
    y = x * 2
    y.as_strided((2, 2), (3, 1), 1).add_(1)
    return y, y.as_strided((3,), (2,)) * 3


@pytest.mark.parametrize("dynamic", [False, True])
def test_new_tensors(dynamic):
    calls = [(torch.randn(shape, requires_grad=not dynamic),) for shape in [(4, 6), (5, 7)]]
    ops = each(OF_NEW_TENSORS | {"written": written_through})
    assert_matches_eager(ops, *calls[: 1 + dynamic], dynamic=dynamic, grad=not dynamic)


@pytest.mark.parametrize("dynamic", [False, True])
def test_an_input_may_lie_anywhere_in_its_storage(dynamic):
    def fn(x):
        return (
            x[1:].as_strided((2, x.shape[1]), (1, 2)) + 1,
            torch.as_strided_copy(x, (5, 6), (7, 1), 3) + torch.rand(()).floor(),
            x.as_strided_scatter(x[:2, :3] * 2, (2, 3), (9, 2), 8),
        )

    storage = torch.randn(72)
    assert_matches_eager(
        fn, *[(storage[n : n + 24].view(4, 6),) for n in (0, 11, 48)], dynamic=dynamic, tol=EXACT
    )


def test_a_program_reads_only_its_own_arguments():
    def frames(x: TWELVE):
        return x[2:].as_strided((3, 4), (2, 1)) + 1

    def beyond(x: TWELVE):
        return x.as_strided((3, 4), (2, 1), 1) + 1

    x = torch.randn(20)[3:15]
    assert_close(fw.compile(frames, fallback=False)(x), frames(x))
    with pytest.warns(fw.FallbackWarning, match="the storage around"):
        assert_close(fw.compile(beyond)(x), beyond(x))


def test_a_program_refuses_another_layout_of_an_input_whose_storage_it_reads():
    module, x = Wrap(lambda x: x.as_strided((3, 2), (1, 2)) * 2), torch.randn(4, 4)
    with warnings.catch_warnings(action="ignore", category=fw.FallbackWarning):
        program = fw.compile(torch.export.export(module, (x,)))
    assert torch.equal(program(x), module(x))
    with pytest.raises(fw.InvalidInputError, match="as_strided reads its storage"):
        program(x.t())
