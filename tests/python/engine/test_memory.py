"""Mutated inputs are updated where they lie, and saved tensors are freed early."""

import gc
import weakref
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F

import fusewright as fw
from support.harness import assert_matches_eager


def by_index(cache, new, position):
    cache.index_copy_(2, position, new)
    return F.scaled_dot_product_attention(new, cache, cache)


def by_put(cache, new, position):
    cache[:, :, position] = new
    return cache.sum(2)


def by_slice(cache, new, position):
    cache[:, :, 7:9] = new
    return cache.sum(2)


def one_layer(cache, new, position):
    cache[1, :, 7:9] = new[1]
    return cache.sum(2)


def everywhere(cache, new, position):
    cache.mul_(0.9).add_(new[:, :, :1])


@pytest.mark.parametrize("update", [by_index, by_put, by_slice, one_layer, everywhere])
def test_a_cache_is_never_copied(update):
    args = torch.randn(2, 3, 200, 16), torch.randn(2, 3, 2, 16), torch.tensor([5, 150])
    assert_matches_eager(update, args, args)
    assert fw.explain(update, *args).peak_memory < args[0].nbytes / 10
    assert fw.explain(update, *args, disable=["update_in_place"]).peak_memory >= args[0].nbytes


def test_the_old_value_stays_for_those_who_need_it():
    def update(x, y, index):
        old = x * 2
        x.index_fill_(0, index, 7)
        y[1:] = y[:-1].clone()
        return old @ x.t() + old[:, :1], y + x

    assert_matches_eager(update, (torch.randn(9, 5), torch.randn(9, 5), torch.tensor([3])))


def shifted(x):
    return x[1:], x[:-1]


def through_numpy(x):
    return x[1:], torch.from_numpy(x.numpy())[:-1]


def all_of_it(x):
    return x[1:], x.data[1:]


def overwrite(a, b):
    a.copy_(b.flip(0) * 2)


def read_afterwards(a, b):
    a.add_(1)
    return b * 2


@pytest.mark.parametrize("fn", [overwrite, read_afterwards])
@pytest.mark.parametrize("views", [shifted, through_numpy, all_of_it])
def test_inputs_may_overlap_though_they_did_not_when_traced(fn, views):
    compiled = torch.compile(fn, backend="fusewright")
    compiled(torch.ones(1000), torch.ones(1000))
    ours, eagers = torch.arange(1001.0), torch.arange(1001.0)
    with pytest.warns(fw.FallbackWarning, match="whose memory overlaps.*\n.*test_memory.py"):
        result = compiled(*views(ours))
    torch.testing.assert_close((result, ours), (fn(*views(eagers)), eagers), rtol=0, atol=0)


def test_without_fallback_only_inputs_that_truly_overlap_are_refused():
    compiled = torch.compile(overwrite, backend="fusewright", options={"fallback": False})
    x = torch.arange(32.0).view(4, 8)
    compiled(x.clone()[:, :3], x.clone()[:, :3])
    expected = torch.cat([x[:, 3:6].flip(0) * 2, x[:, 3:]], 1)
    compiled(x[:, :3], x[:, 3:6])
    with pytest.raises(fw.UnsupportedError, match="whose memory overlaps"):
        compiled(x[:, :3], x[:, 2:5])
    assert torch.equal(x, expected)


@torch.library.custom_op("fusewright_tests::watch", mutates_args=())
def watch(x: torch.Tensor) -> torch.Tensor:
    ALIVE.append(sum(saved() is not None for saved in SAVED))
    return x.clone()


watch.register_fake(lambda x: torch.empty_like(x))
watch.register_autograd(lambda context, gradient: watch(gradient))
SAVED, ALIVE = [], []


@pytest.mark.filterwarnings("ignore::fusewright.FallbackWarning")
def test_the_backward_pass_frees_saved_tensors_as_it_goes():
    def layers(x, weights):
        for weight in weights:
            x = (watch(x) @ weight).tanh()
        return x.sum()

    def keep(x):
        if x.numel() == 64 * 8:
            SAVED.append(weakref.ref(x.untyped_storage()))
        return x

    weights = [torch.randn(8, 8, requires_grad=True) for _ in range(5)]
    compiled = torch.compile(layers, backend="fusewright", fullgraph=True)
    with torch.autograd.graph.saved_tensors_hooks(keep, lambda x: x):
        loss = compiled(torch.randn(64, 8, requires_grad=True), weights)
    ALIVE.clear()
    loss.backward()
    assert sorted(set(ALIVE), reverse=True) == ALIVE
    assert len(ALIVE) == len(weights)
    assert ALIVE[-1] <= 1


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * 4096


@pytest.mark.parametrize("is_saved", [False, True])
def test_working_memory_goes_with_its_program(is_saved, tmp_path):
    model = torch.nn.Sequential(torch.nn.Linear(4, 4096), torch.nn.GELU(), torch.nn.Linear(4096, 4))
    rows = ({0: torch.export.Dim("rows")},)
    program = fw.compile(torch.export.export(model, (torch.ones(2, 4),), dynamic_shapes=rows))
    if is_saved:
        program.save(tmp_path / "model.fw", targets=["host"])
        program = fw.load(tmp_path / "model.fw")
    with torch.no_grad():
        program(torch.ones(8192, 4))
    hidden_bytes, with_program = 8192 * 4096 * 4, resident_bytes()
    del program
    gc.collect()
    assert with_program - resident_bytes() > 0.9 * hidden_bytes


@pytest.mark.parametrize("columns", [1024, 1021])
def test_results_too_large_for_the_caches_are_whole(columns):
    """They are written with non-temporal stores, wherever a vector is aligned."""

    def both(x, bias):
        return x + bias, (x * 2).bfloat16(), x.softmax(1)

    x, bias = torch.randn(6500, columns), torch.randn(columns)
    compiled = torch.compile(both, backend="fusewright", dynamic=True)
    for rows in 6500, 9:
        torch.testing.assert_close(compiled(x[:rows], bias), both(x[:rows], bias))
    assert "stream" in fw.explain(both, x, bias, target="avx2").kernels[0].code
