"""Forward and backward graphs."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

from support.harness import INF, Case, assert_matches_eager, check, sample

REORDERED_SUM = (1e-4, 1e-4)


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_network_trains_without_fallback(dynamic):
    model = nn.Sequential(
        nn.Linear(6, 20), nn.GELU(), nn.LayerNorm(20), nn.Linear(20, 5), nn.LogSoftmax(-1)
    )
    calls = [(torch.randn(batch, 3, 6, requires_grad=True),) for batch in (4, 7)]
    assert_matches_eager(model, *calls, grad=True, dynamic=dynamic, tol=REORDERED_SUM)


def test_activations_views_and_losses():
    def fn(x, y):
        activations = F.relu, F.silu, F.elu, F.softplus, F.leaky_relu, F.hardtanh, F.hardswish
        activations += F.gelu, lambda x: F.gelu(x, approximate="tanh")
        smooth = x.tanh(), x.sigmoid(), x.softmax(0), x.pow(3), x.var(1), x.amax(1), F.mish(x)
        moved = (
            x[1],
            x[:, ::2] * 2,
            torch.cat([x, y]).t() * 2,
            x.detach() * y,
            x.expand(2, -1, -1) * 2,
        )
        return [f(x) for f in activations], smooth, moved, F.mse_loss(x, y), F.smooth_l1_loss(x, y)

    args = torch.randn(4, 9, requires_grad=True), torch.randn(4, 9, requires_grad=True)
    assert_matches_eager(fn, args, grad=True, tol=REORDERED_SUM)


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_transformer_trains_without_fallback(dynamic):
    layer = nn.TransformerEncoderLayer(16, 2, 32, dropout=0, batch_first=True)
    model = nn.Sequential(nn.Embedding(11, 16), layer)
    calls = [(torch.randint(11, shape),) for shape in ((2, 5), (3, 7))]
    assert_matches_eager(model, *calls, grad=True, dynamic=dynamic, tol=REORDERED_SUM)


def test_a_gradient_that_is_a_negative_view():
    x = torch.randn(7, requires_grad=True)
    y = torch.compile(lambda x: x * x, backend="fusewright")(x)
    y.backward(torch._neg_view(torch.ones(7)))
    assert torch.equal(x.grad, -2 * x.detach())


def trained(*shape, dtype=torch.float32):
    return sample(dtype, *shape).requires_grad_()


@pytest.mark.parametrize("dynamic", [False, True])
def test_features_that_take_the_places_of_some_tokens(dynamic):
    calls = [(trained(3, 7, 4), torch.rand(3, 7, 1) < p, trained(25, 4)) for p in (0.4, 0, 1)]
    assert_matches_eager(lambda x, m, s: x.masked_scatter(m, s), *calls, grad=True, dynamic=dynamic)


def attention_inputs(queries, keys, dtype=torch.float32):
    mask = torch.rand(2, 1, queries, keys) < 0.7
    mask[0, 0, 0] = False  # a query that sees nothing
    return *(trained(2, length, 4, 8, dtype=dtype) for length in (queries, keys, keys)), mask


def attentions(q, k, v, mask):
    attend = F.scaled_dot_product_attention
    q, k, v = (x.transpose(1, 2) for x in (q, k, v))
    bias = torch.where(mask[1, 0], k.detach()[0, 0, :, 0], -INF)
    return (
        attend(q, k, v, mask),
        attend(q, k, v, bias, scale=0.3),
        attend(q, k[:, :2], v[:, :2], is_causal=True, enable_gqa=True),
    )


@pytest.mark.parametrize(
    ("lengths", "dynamic"), [([(1, 9)], False), ([(70, 33)], False), ([(5, 7), (19, 40)], True)]
)
def test_attention(lengths, dynamic):
    calls = [attention_inputs(*pair) for pair in lengths]
    assert_matches_eager(attentions, *calls, grad=True, dynamic=dynamic)


def test_attention_in_bfloat16_is_within_its_precision_of_the_truth():
    *tensors, mask = attention_inputs(19, 45, torch.bfloat16)

    def gradients(fn, dtype):
        inputs = [x.detach().to(dtype).requires_grad_() for x in tensors]
        loss = sum(y.double().square().sum() for y in fn(*inputs, mask))
        return torch.cat([grad.double().flatten() for grad in torch.autograd.grad(loss, inputs)])

    compiled = torch.compile(attentions, backend="fusewright", options={"fallback": False})
    truth = gradients(attentions, torch.float64)
    error = gradients(compiled, torch.bfloat16) - truth
    assert error.norm() < torch.finfo(torch.bfloat16).eps * truth.norm()


def test_attention_saves_nothing_quadratic():
    attend = torch.compile(F.scaled_dot_product_attention, backend="fusewright")
    q, k, v = (trained(1, 2, 100, 8) for _ in range(3))
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x.shape), lambda x: x):
        attend(q, k, v, is_causal=True)
    assert saved == [q.shape] * 4


def test_attentions_logsumexp():
    def fn(q, k, v, mask):
        attend = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu
        q, k, v = (x.transpose(1, 2) for x in (q, k, v))
        return attend(q, k, v, attn_mask=torch.where(mask, 0, -INF)), attend(q, k, v, 0, True)

    assert_matches_eager(fn, attention_inputs(9, 21))


@pytest.mark.parametrize("dynamic", [False, True])
def test_embeddings(dynamic):
    def fn(ids, table):
        hows = {}, {"padding_idx": 2}, {"padding_idx": -1, "scale_grad_by_freq": True}
        return [F.embedding(ids, table, **how) for how in hows], F.embedding(ids[0, 0].int(), table)

    calls = [(torch.randint(5, shape), trained(5, 19)) for shape in ((3, 7), (4, 2))]
    assert_matches_eager(fn, *calls, grad=True, dynamic=dynamic)


@pytest.mark.parametrize(
    ("shape", "dynamic"), [((5,), False), ((9, 5), True), ((3, 5, 2, 4), False)], ids=str
)
def test_cross_entropy(shape, dynamic):
    def fn(x, target, weight):
        return [
            F.cross_entropy(x, target, reduction=reduction, **how)
            for reduction in ("none", "mean", "sum")
            for how in ({}, {"weight": weight, "ignore_index": 1})
        ], F.cross_entropy(x, target.masked_fill(target == 2, -100), label_smoothing=0.1)

    some = torch.randint(5, shape[:1] + shape[2:] if len(shape) > 1 else ())
    calls = [(trained(*shape), target, torch.rand(5)) for target in (some, torch.ones_like(some))]
    assert_matches_eager(fn, *calls, grad=True, dynamic=dynamic)


def test_a_target_that_is_no_class_raises():
    calls = [(torch.randn(2, 3), torch.tensor([0, target])) for target in (3, -1, -100, 2)]
    assert_matches_eager(F.cross_entropy, *calls, raises=IndexError)


class Norms(nn.ModuleList):
    def __init__(self):
        frozen = nn.BatchNorm2d(6).eval()
        frozen.running_mean.normal_()
        frozen.running_var.uniform_(0.5, 2)
        super().__init__(
            [
                nn.BatchNorm2d(6, momentum=0.3),
                nn.BatchNorm2d(6, affine=False, track_running_stats=False),
                frozen,
                nn.InstanceNorm2d(6, affine=True, track_running_stats=True),
                nn.GroupNorm(2, 6),
                nn.GroupNorm(3, 6, affine=False),
                nn.LayerNorm([4, 5]),
                nn.LayerNorm(5, bias=False),
                nn.LayerNorm(5, elementwise_affine=False),
                nn.RMSNorm(5),
            ]
        )
        for parameter in self.parameters():
            nn.init.normal_(parameter)

    def forward(self, x):
        return [norm(x) for norm in self]


@pytest.mark.parametrize("dynamic", [False, True])
def test_norms_and_their_running_statistics(dynamic):
    calls = [(trained(batch, 6, 4, 5),) for batch in (3, 7)]
    check(Case(lambda: (Norms(), calls), grad=True, dynamic=dynamic, tol=REORDERED_SUM))


def test_weight_norm():
    def fn(v, rows, columns):
        return torch._weight_norm(v, rows, 0), torch._weight_norm(v, columns, 2)

    assert_matches_eager(fn, (trained(4, 3, 5), trained(4, 1, 1), trained(1, 1, 5)), grad=True)


def checkpointed_dropout(x):
    def twice(x):
        return F.dropout(F.dropout(x.exp(), 0.25), 0.25) * torch.rand_like(x).round()

    return checkpoint(twice, x, use_reentrant=False)


def test_a_checkpoint_draws_the_same_numbers_again_from_saved_seeds():
    compiled = torch.compile(checkpointed_dropout, backend="fusewright")
    x, saved = trained(10000), []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t):
        first = compiled(x)
    second = compiled(x)
    assert sorted(t.numel() for t in saved) == [1, 1, 1, 10000]
    assert not torch.equal(first, second)
    for y in (first, second):
        assert y.count_nonzero() / 10000 == pytest.approx(0.75 * 0.75 * 0.5, abs=0.03)
        torch.testing.assert_close(torch.autograd.grad(y.sum(), x)[0], y)


def test_a_checkpoint_with_eagers_random_numbers():
    def run(fn):
        torch.manual_seed(0)
        y = fn(x := trained(100))
        return y, torch.autograd.grad(y.sum(), x), torch.rand(3)

    options = {"eager_random": True}
    compiled = torch.compile(checkpointed_dropout, backend="fusewright", options=options)
    torch.testing.assert_close(run(compiled), run(checkpointed_dropout))
