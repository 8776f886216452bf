"""Changed inputs that overlap others, where no kernel makes the change or reads the other."""

import pytest
import torch
from torch.testing import assert_close

import fusewright as fw

BUFFERS = {
    "complex": lambda: torch.arange(24.0).to(torch.complex64),
    "needs a gradient": lambda: torch.arange(24.0, requires_grad=True) * 1,
}


def step(a, b):
    a.add_(1)
    return b * 2


def assert_steps_as_eager(compiled, buffer, views):
    ours, eagers = buffer(), buffer()
    assert_close((compiled(*views(ours)), ours), (step(*views(eagers)), eagers))


@pytest.mark.filterwarnings("ignore::fusewright.FallbackWarning")
@pytest.mark.parametrize("kind", BUFFERS)
def test_an_overlap_that_tracing_did_not_see(kind):
    compiled, buffer = torch.compile(step, backend="fusewright"), BUFFERS[kind]
    compiled(buffer()[:4], buffer()[1:5])
    with pytest.warns(fw.FallbackWarning, match="overlaps"):
        assert_steps_as_eager(compiled, buffer, lambda x: (x[:4], x[1:5]))


@pytest.mark.filterwarnings("ignore::fusewright.FallbackWarning")
def test_a_float_input_that_overlaps_a_complex_one():
    def views(x):
        return x[:4], torch.view_as_complex(x[:8].view(4, 2))

    compiled = torch.compile(step, backend="fusewright")
    compiled(torch.ones(4), torch.ones(4, dtype=torch.complex64))
    assert_steps_as_eager(compiled, lambda: torch.arange(8.0), views)


def test_columns_that_interleave_do_not_overlap():
    compiled = torch.compile(step, backend="fusewright", options={"fallback": False})
    x, y = (BUFFERS["needs a gradient"]().view(4, 6) for _ in range(2))
    compiled(x[:, :3], y[:, 3:])
    assert_close(compiled(y[:, :3], y[:, 3:]), y[:, 3:] * 2)


@pytest.mark.filterwarnings("ignore::fusewright.FallbackWarning")
@pytest.mark.parametrize("grad", [False, True])
@pytest.mark.parametrize("dynamic", [False, True])
def test_inputs_that_overlapped_when_traced_may_lie_otherwise(dynamic, grad):
    compiled = torch.compile(step, backend="fusewright", dynamic=dynamic)
    for views in [
        lambda x: (x[:4], x[1:5]),
        lambda x: (x[:4], x[2:6]),
        lambda x: (x[2:6], x[3:7]),
        lambda x: (x[:4], x.clone()[1:5]),
    ]:
        assert_steps_as_eager(compiled, lambda: torch.arange(9.0, requires_grad=grad) * 1, views)
