"""Tensors with more elements than 32 bits can count."""

import pytest
import torch
from torch.testing import assert_close

import fusewright as fw
from support.survival import M, N, compile_as, fresh_start

pytestmark = pytest.mark.usefixtures("uncached_llvm")
__all__ = ["fresh_start"]  # the fixtures


LARGE = 2**31 + 2**16
EDGES = [0, 2**31 - 1, 2**31, LARGE - 1]
MARKS = [3, 5, 7, 11]
BYTES = fw.Tensor([N], torch.int8)


@pytest.fixture
def marked():
    """Zeros, but for both ends and both sides of what 32 bits can count."""
    x = torch.zeros(LARGE, dtype=torch.int8)
    x[EDGES] = torch.tensor(MARKS, dtype=torch.int8)
    return x


def nonzeros(x):
    """Without a temporary of the same size."""
    (positions,) = x.flatten().nonzero().T
    return dict(zip(positions.tolist(), x.flatten()[positions].tolist(), strict=True))


@pytest.mark.long
@pytest.mark.parametrize("way", ["typed", "static"])
def test_more_elements_than_32_bits_can_count(way, marked):
    def run(fn, *args):
        if way == "static":
            return torch.compile(fn, backend="fusewright", options={"fallback": False})(*args)
        return compile_as(way, fn)(*args)

    def negate(x: BYTES):
        return -x

    def flip(x: BYTES):
        return x.flip(0)

    def cat(x: BYTES, y: fw.Tensor([M], torch.int8)):
        return torch.cat([y, x, y])

    def reduce(x: BYTES):
        return x.sum(), x.argmax(), (x == 0).sum()

    def by_axes(x: fw.Tensor([M, 256], torch.int8)):
        return x.amax(0), x.amax(1)

    def transpose(x: fw.Tensor([M, 256], torch.int8)):
        return x.T.contiguous()

    def gather(x: BYTES, index: fw.Tensor([M], torch.int64)):
        return x[index]

    def scan(x: BYTES):
        return x.cumsum(0, dtype=torch.int8)

    def matmul(x: fw.Tensor([M, 256], torch.int8), w: fw.Tensor([256, 16], torch.float32)):
        return x.float() @ w

    def outer(a: fw.Tensor([M, 2], torch.float32), b: fw.Tensor([2, N], torch.float32)):
        return (a @ b).to(torch.int8)

    def scatter(x: BYTES, index: fw.Tensor([M], torch.int64)):
        x[index] = 0

    marks, rows, index = nonzeros(marked), marked.view(-1, 256), torch.tensor(EDGES)
    assert nonzeros(run(negate, marked)) == {i: -x for i, x in marks.items()}
    assert nonzeros(run(flip, marked)) == {LARGE - 1 - i: x for i, x in marks.items()}
    joined = {0: 3, **{i + 2: x for i, x in marks.items()}, LARGE + 2: 3}
    assert nonzeros(run(cat, marked, marked[:2].clone())) == joined
    assert [*map(int, run(reduce, marked))] == [sum(MARKS), LARGE - 1, LARGE - len(MARKS)]
    assert_close(tuple(run(by_axes, rows)), by_axes(rows))
    turned = {i % 256 * len(rows) + i // 256: x for i, x in marks.items()}
    assert nonzeros(run(transpose, rows)) == turned
    assert run(gather, marked, index).tolist() == MARKS
    with pytest.raises(IndexError, match=f"index {LARGE} is out of range"):
        run(gather, marked, index + 1)
    assert run(scan, marked)[[*EDGES, -2]].tolist() == [3, 8, 15, 26, 15]

    w = torch.arange(1.0, 1 + 256 * 16).view(256, 16)
    products = run(matmul, rows, w)
    assert torch.equal(products[index // 256], matmul(rows[index // 256], w))
    assert products.count_nonzero() == len(MARKS) * 16
    a, b = torch.zeros(LARGE // 2**16, 2), torch.zeros(2, 2**16)
    a[-1, 0], b[0, -1] = 2, 3
    assert nonzeros(run(outer, a, b)) == {LARGE - 1: 6}

    run(scatter, marked, index[2:])
    assert nonzeros(marked) == dict(zip(EDGES[:2], MARKS, strict=False))


@pytest.mark.long
def test_positions_beyond_32_bits(marked):
    def find(x: BYTES):
        return x.nonzero()

    assert compile_as("typed", find)(marked).flatten().tolist() == EDGES
