import math

import pytest
import torch
import torch.nn.functional as F
from scipy import stats

import fusewright as fw
from support.harness import FLOATS

COUNT = 20000


def compiled(fn, **options):
    return torch.compile(
        fn, backend="fusewright", fullgraph=True, options={"fallback": False, **options}
    )


CONTINUOUS = {
    "rand": (torch.rand_like, stats.uniform()),
    "uniform": (lambda x: x.clone().uniform_(-2, 3), stats.uniform(-2, 5)),
    "randn": (lambda x: torch.randn(x.shape, dtype=x.dtype), stats.norm()),
    "normal": (lambda x: torch.normal(x + 3, 2), stats.norm(3, 2)),
    "normal_": (lambda x: x.clone().normal_(-1, 0.5), stats.norm(-1, 0.5)),
    "log_normal": (lambda x: x.clone().log_normal_(0, 0.5), stats.lognorm(0.5)),
    "exponential": (lambda x: x.clone().exponential_(4), stats.expon(scale=1 / 4)),
    "cauchy": (lambda x: x.clone().cauchy_(1, 2), stats.cauchy(1, 2)),
}

WEIGHTS = torch.tensor([1.0, 0, 3, 4])
DISCRETE = {
    "randint": (lambda x: torch.randint(-2, 3, x.shape), dict.fromkeys(range(-2, 3), 0.2)),
    "randint_like": (lambda x: torch.randint_like(x, 4), dict.fromkeys(range(4), 0.25)),
    "bernoulli": (lambda x: torch.bernoulli(x + 0.3), {0: 0.7, 1: 0.3}),
    "bernoulli_": (lambda x: x.clone().bernoulli_(0.9), {0: 0.1, 1: 0.9}),
    "dropout": (lambda x: F.dropout(x + 3, 0.25), {0: 0.25, 4: 0.75}),
    "geometric": (lambda x: x.clone().geometric_(0.5).clamp(max=3), {1: 0.5, 2: 0.25, 3: 0.25}),
    "replaced": (lambda x: WEIGHTS.multinomial(len(x), True), {0: 1 / 8, 2: 3 / 8, 3: 1 / 2}),
    "first": (lambda x: (x[:, None] + WEIGHTS).multinomial(2)[:, 0], {0: 1 / 8, 2: 3 / 8, 3: 0.5}),
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_continuous_distributions(dtype):
    x = torch.zeros(COUNT, dtype=dtype)
    drawn = compiled(lambda x: {name: draw(x) for name, (draw, _) in CONTINUOUS.items()})(x)
    for name, (_, law) in CONTINUOUS.items():
        assert drawn[name].dtype == dtype
        assert stats.kstest(drawn[name], law.cdf).pvalue > 1e-3, name


def test_discrete_distributions():
    x = torch.zeros(COUNT)
    drawn = compiled(lambda x: {name: draw(x) for name, (draw, _) in DISCRETE.items()})(x)
    for name, (_, law) in DISCRETE.items():
        values, counts = drawn[name].unique(return_counts=True)
        assert values.tolist() == list(law), name
        assert stats.chisquare(counts, [COUNT * p for p in law.values()]).pvalue > 1e-3, name


@pytest.mark.parametrize("dtype", FLOATS)
def test_rand_stays_below_one(dtype):
    x = compiled(lambda: torch.rand(COUNT, dtype=dtype))()
    assert x.min() >= 0
    assert 0.99 < x.max() < 1


def test_randperm():
    x = compiled(lambda: torch.randperm(500))()
    assert x.sort().values.tolist() == list(range(500))
    assert abs(torch.corrcoef(torch.stack([x, torch.arange(500)]))[0, 1]) < 0.2


def test_ops_and_calls_are_independent_and_a_seed_repeats_them():
    draw = compiled(lambda: torch.stack([torch.rand(COUNT), torch.rand(COUNT)]))

    def run(threads):
        before = torch.get_num_threads()
        torch.set_num_threads(threads)
        torch.manual_seed(5)
        try:
            return torch.cat([draw(), draw()])
        finally:
            torch.set_num_threads(before)

    first = run(1)
    assert (torch.corrcoef(first) - torch.eye(4)).abs().max() < 5 / math.sqrt(COUNT)
    assert torch.equal(run(3), first)


def test_dropouts_gradient_has_its_mask():
    x = torch.ones(1000, requires_grad=True)
    y = compiled(lambda x: F.dropout(x, 0.4))(x)
    y.sum().backward()
    assert 300 < y.eq(0).sum() < 500
    torch.testing.assert_close(x.grad, y)


def test_an_exported_program_draws_afresh():
    program = fw.compile(torch.export.export(torch.nn.Dropout(), (torch.ones(64),)), fallback=False)
    assert not torch.equal(program(torch.ones(64)), program(torch.ones(64)))


def test_eager_random_gives_pytorchs_own_stream():
    def fn(x):
        return F.dropout(x * 2, 0.5) + torch.rand_like(x), torch.randn_like(x)

    results = []
    for run in (fn, compiled(fn, eager_random=True)):
        torch.manual_seed(1)
        results.append([run(torch.ones(50)) for _ in range(2)])
    torch.testing.assert_close(*results)


@pytest.mark.parametrize(
    ("draw", "cause"),
    [
        (torch.bernoulli, "between 0 and 1"),
        (lambda x: torch.normal(x, x), "standard deviation"),
        (lambda x: x.multinomial(1), "no distribution"),
    ],
)
def test_bad_parameters_raise(draw, cause):
    with pytest.raises(fw.InvalidInputError, match=cause):
        compiled(lambda x: draw(x))(torch.tensor([0.5, -1.0]))
