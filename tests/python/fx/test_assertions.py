"""An assertion on data has no result, and so is easily lost as dead code."""

import pytest
import torch

import fusewright as fw
from support.harness import Wrap

aten = torch.ops.aten

ASSERTIONS = {
    "no message": lambda x: torch._assert_async((x > 0).all()),
    "a flag's item": lambda x: torch._check((x > 0).all().item()),
    "a float's item": lambda x: torch._check(x.max().item() == 1.0),
    "every element": lambda x: torch._check_tensor_all(x > 0),
    "functional": lambda x: aten._functional_assert_async.msg((x > 0).all(), "", torch.empty(0)),
}


@pytest.mark.parametrize("way", ["inference", "training", "export", "typed"])
@pytest.mark.parametrize("name", ASSERTIONS)
def test_it_is_checked_on_every_call(name, way):
    def fn(x: fw.Tensor([4], torch.float32)):
        ASSERTIONS[name](x.detach())
        return x * 2

    x = torch.ones(4, requires_grad=way == "training")
    if way in ("export", "typed"):
        compiled = fw.compile(torch.export.export(Wrap(fn), (x,)) if way == "export" else fn)
    else:
        compiled = torch.compile(fn, backend="fusewright", fullgraph=True)
    assert compiled(x).tolist() == [2] * 4
    with pytest.raises(fw.InvalidInputError):
        compiled(-x)


def test_a_python_float_is_not_divided_by_zero():
    compiled = torch.compile(lambda x, count: x * (1 / count), backend="fusewright", dynamic=True)
    assert compiled(torch.ones(2), 4.0).tolist() == [0.25] * 2
    with pytest.raises(fw.InvalidInputError, match="division by zero"):
        compiled(torch.ones(2), 0.0)
