"""Mutated inputs are updated where they lie, and saved tensors are freed early."""

import weakref

import pytest
import torch
import torch.nn.functional as F

import fusewright as fw
from harness import assert_matches_eager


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
