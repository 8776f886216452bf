"""Ops that run in PyTorch, in the middle of a compiled graph."""

import inspect
import warnings

import pytest
import torch

import fusewright as fw
from support.harness import EXACT, assert_matches_eager


@torch.library.custom_op("fusewright_tests::positive", mutates_args=())
def positive(x: torch.Tensor) -> torch.Tensor:
    """Its strides are not the ones that it promises."""
    if (x < 0).any():
        raise ValueError("a negative element")
    return x.t().contiguous().t() + 0


positive.register_fake(lambda x: x.new_empty(x.shape))


@torch.library.custom_op("fusewright_tests::double_", mutates_args=["x"])
def double_(x: torch.Tensor) -> None:
    x.mul_(2)


@torch.library.custom_op("fusewright_tests::positive_rows", mutates_args=())
def positive_rows(x: torch.Tensor) -> torch.Tensor:
    return x[x[:, 0] > 0][:1]


positive_rows.register_fake(
    lambda x: x.new_empty(torch.library.get_ctx().new_dynamic_size(), x.shape[1])
)


def falls_back_twice(x):
    for _ in range(2):
        x = torch.special.airy_ai(-x)
    return x + 1


def test_one_warning_names_the_op_and_the_line():
    compiled = torch.compile(falls_back_twice, backend="fusewright")
    before = fw.stats().fallbacks
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for x in (torch.randn(5), torch.randn(2, 6)):
            assert torch.equal(compiled(x), falls_back_twice(x))

    (warning,) = [w for w in caught if w.category is fw.FallbackWarning]
    line = inspect.getsourcelines(falls_back_twice)[1] + 2
    assert "aten.special_airy_ai" in str(warning.message)
    assert f"{__file__}:{line}, in falls_back_twice: x = torch.special.airy_ai(-x)" in str(
        warning.message
    )
    assert (warning.filename, warning.lineno) == (__file__, line)
    assert fw.stats().fallbacks == before + 4


def test_the_line_is_the_users_and_not_pytorchs():
    layer = torch.nn.Linear(8, 2, dtype=torch.complex64)
    x = torch.randn(3, 8, dtype=torch.complex64)
    with torch.no_grad(), pytest.warns(fw.FallbackWarning, match=r"addmm(.|\n)*test_fallback\.py"):
        torch.compile(lambda x: layer(x), backend="fusewright")(x)


def test_fallback_false_raises():
    compiled = torch.compile(falls_back_twice, backend="fusewright", options={"fallback": False})
    message = r"fallback=False.*\naten\.special_airy_ai.*\n.*in falls_back_twice"
    with pytest.raises(RuntimeError, match=message):
        compiled(torch.randn(5))


def test_the_rest_is_still_compiled():
    report = fw.explain(falls_back_twice, torch.randn(5))
    assert report.fallbacks == ["aten.special_airy_ai.default"] * 2
    assert [kernel.kind for kernel in report.kernels] == ["map"] * 3


def test_an_ops_own_exception_passes_through():
    calls = [(torch.rand(3, 4) + shift,) for shift in (0, -1, 1)]
    assert_matches_eager(lambda x: positive(x * 2).sum(0), *calls, raises=ValueError, fallback=True)


def mutates_through_a_custom_op(x):
    before = x + 1
    double_(x[1])
    return before, x * 3


def mutates_complex(x):
    z = torch.complex(x, x * 2).sqrt()
    z[0].mul_(1j)
    return z.conj() * 2, torch.view_as_real(z).sum(-1), z.imag, z.t()


PROGRAMS = {
    "complex": mutates_complex,
    "mutating_custom_op": mutates_through_a_custom_op,
    "as_strided": lambda x: (x * 2).view(torch.int32)[1:].as_strided((2, 3), (1, 2), 1) + 1,
    "as_strided_of_clone": lambda x: x.clone().view(torch.int32).as_strided((2, 3), (1, 2), 1) + 1,
    "expanded_operand": lambda x: torch.special.bessel_j0((x[:1] * 2).expand(3, -1)) + 1,
    "wider_dtype": lambda x: (x * 2).view(torch.int64) >> 40,
    "inside_cond": lambda x: torch.cond(
        x.sum() > 0, lambda y: torch.special.bessel_j0(y), torch.neg, (x * 2,)
    ).abs(),
    "size_from_pytorch": lambda x: torch.ops.fusewright_tests.positive_rows(x * 2).sum(0),
    "effects": lambda x: torch.linalg.inv(x[:, :4] * 2),
    "list_of_results": lambda x: [y + 1 for y in torch.linalg.qr(x * 2)],
    "fp8": lambda x: (x * 2).to(torch.float8_e4m3fnuz).t(),
}


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("name", PROGRAMS)
def test_matches_eager(name, dynamic):
    calls = [(torch.randn(2, 4, 6)[1] + shift,) for shift in (1, -1)]
    assert_matches_eager(PROGRAMS[name], *calls, tol=EXACT, dynamic=dynamic, fallback=True)


def test_a_complex_input_is_mutated():
    z = torch.randn(3, 2, dtype=torch.complex64)
    assert_matches_eager(lambda z, x: z.add_(x.relu())[0], (z, torch.randn(2)))


def test_inputs_that_overlap_are_mutated():
    def fn(a, b):
        a.add_(1)
        return b * 2

    x = torch.randn(4, 3)
    assert_matches_eager(fn, (x[:2], x[1:3]), tol=EXACT, fallback=True)


def test_random_ops_that_fall_back_draw_in_eagers_order():
    def fn(x):
        return torch.poisson(x.abs() * 9) + torch.poisson(x * x), torch.poisson(x * x)

    assert_matches_eager(fn, (torch.randn(50),), (torch.randn(50),), fallback=True)


def test_another_device():
    with pytest.warns(fw.FallbackWarning, match="the device meta"):
        y = torch.compile(lambda x: x + 1, backend="fusewright")(torch.empty(3, device="meta"))
    assert (y.device.type, y.shape) == ("meta", (3,))


def test_a_scalar_that_overflows_is_eagers_error():
    x = torch.ones(4, dtype=torch.float16)
    compiled = torch.compile(lambda x: x.masked_fill(x > 0, -1e9), backend="fusewright")
    with warnings.catch_warnings(action="ignore"), pytest.raises(RuntimeError, match="overflow"):
        compiled(x)
