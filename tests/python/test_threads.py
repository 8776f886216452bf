"""Thread counts, callers on several threads, and fork."""

import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F


def block(x, w, ids):
    hidden = F.layer_norm(F.gelu(F.embedding(ids, x) @ w), w.shape[1:])
    heads = hidden.view(1, -1, 4, 64).transpose(1, 2)
    return F.scaled_dot_product_attention(heads, heads, heads), hidden.sum(0), hidden.sum()


def inputs():
    return torch.randn(500, 300), torch.randn(300, 256), torch.randint(500, (400,))


def same_bits(actual, expected):
    return all(map(torch.equal, actual, expected))


@pytest.fixture
def compiled():
    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    yield torch.compile(block, backend="fusewright", options={"fallback": False})
    torch.set_num_threads(threads)


def test_the_same_bits_for_any_number_of_threads(compiled):
    args = inputs()
    expected = compiled(*args)
    for threads in (1, 2, 3):
        torch.set_num_threads(threads)
        assert same_bits(compiled(*args), expected)


def test_callers_on_several_threads(compiled):
    calls = [inputs() for _ in range(4)]
    expected = [compiled(*args) for args in calls]
    with ThreadPoolExecutor(4) as pool:
        actual = list(pool.map(lambda args: compiled(*args), calls * 5))
    assert all(map(same_bits, actual, expected * 5))


def test_a_bad_index_in_a_parallel_kernel(compiled):
    x, w, ids = inputs()
    expected = compiled(x, w, ids)
    with pytest.raises(IndexError):
        compiled(x, w, ids.index_fill(0, torch.tensor([399]), 500))
    assert same_bits(compiled(x, w, ids), expected)


def test_a_forked_child_after_the_parent_used_its_threads(compiled):
    args = inputs()
    expected = [y.tolist() for y in compiled(*args)]

    def child():
        assert [y.tolist() for y in compiled(*args)] == expected

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join(120)
    exit_code = process.exitcode
    process.kill()
    assert exit_code == 0
