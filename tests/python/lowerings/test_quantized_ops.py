"""PyTorch's own quantized ops against eager."""

import importlib
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from torch.export import Dim, export

import fusewright as fw
from support.harness import EXACT, FLOATS, INF, NAN, assert_matches_eager, assert_same_value, each

importlib.import_module("torch.ao.quantization.fx._decomposed")  # defines those ops

E4M3, E5M2 = torch.float8_e4m3fn, torch.float8_e5m2
INT8 = -128, 127, torch.int8
ops = torch.ops.quantized_decomposed


def codes(dtype, *shape):
    if dtype.is_floating_point:
        return torch.randint(-4, 5, shape).to(dtype)
    limits = torch.iinfo(dtype)
    return torch.randint(limits.min, limits.max + 1, shape).to(dtype)


def near_ties(scales, dtype=torch.float32, zeros=0):
    """For each scale, a row of the values halfway between two codes and of their neighbours."""
    halves = torch.arange(-300, 300) / 2 - torch.as_tensor(zeros).double().reshape(-1, 1).frac()
    ties = (halves * torch.as_tensor(scales, dtype=torch.float64).reshape(-1, 1)).to(dtype)
    neighbours = [ties.nextafter(torch.tensor(side, dtype=dtype)) for side in (-INF, INF)]
    return torch.cat([ties, *neighbours], 1)


def with_columns(x, *values):
    return torch.cat([x, torch.tensor(values, dtype=x.dtype).expand(len(x), -1)], 1)


def assert_rejected_like_eager(fn, *args, error=RuntimeError):
    """The op is left to PyTorch, which raises."""
    assert_matches_eager(fn, args, raises=error, fallback=True)


@pytest.mark.parametrize("dynamic", [False, True])
def test_int_mm(dynamic):
    def fn(a, b, b_t):
        return torch._int_mm(a, b), torch._int_mm(a, b_t.t()) + 1

    def call(m, k, n):
        return codes(torch.int8, m, k), codes(torch.int8, k, n), codes(torch.int8, n, k)

    assert_matches_eager(fn, call(19, 70, 35), call(2, 3, 5), dynamic=dynamic)


def test_int_mm_of_extremes_and_unsigned_rows():
    b = torch.tensor([-128, 127], dtype=torch.int8).repeat(1500, 9)
    unsigned = torch.full((5, 1500), 255, dtype=torch.uint8)
    assert_matches_eager(torch._int_mm, (b.t().contiguous(), b), (unsigned, b))


def scaled_operands(m, k, n, a_dtype=E4M3, b_dtype=E4M3):
    """With small whole numbers and scales of few bits, every order of the arithmetic is exact."""
    scales = [torch.randint(1, 6, shape) / 4 for shape in ((), (m, 1), (1, n))]
    return codes(a_dtype, m, k), codes(b_dtype, n, k).t(), *scales, codes(torch.float32, n)


def scaled_products(a, b, scale, rows, columns, bias):
    mm, f32, recipe = torch._scaled_mm, torch.float32, F.ScalingType
    return {
        "default dtype": mm(a, b, scale, scale),
        "per tensor": mm(a, b.contiguous(), scale, scale[None, None], bias, out_dtype=f32),
        "per row": mm(a, b, rows, columns, bias.bfloat16(), out_dtype=torch.bfloat16),
        "row of bias": mm(a, b, rows, columns, bias.double()[None], out_dtype=torch.float16),
        "scale_result": mm(a, b, rows, columns, bias, scale, E5M2),
        "overflow": mm(a, b, rows * 64, columns, None, scale, E4M3),
        "scale_result, default dtype": mm(a, b, rows, columns, None, scale),
        "scale_result, float32": mm(a, b, rows, columns, None, scale, f32, True),
        "tensor recipe": F.scaled_mm(a, b, scale, recipe.TensorWise, scale, recipe.TensorWise),
        "row recipe": F.scaled_mm(a, b, rows, recipe.RowWise, columns, recipe.RowWise, bias=bias),
    }


@pytest.mark.parametrize("dtypes", [(E4M3, E4M3), (E5M2, E4M3)], ids=str)
def test_scaled_mm(dtypes):
    assert_matches_eager(scaled_products, scaled_operands(19, 70, 35, *dtypes), tol=EXACT)


def scaled_by_rows(a, b, scale, rows, columns, bias):
    return torch._scaled_mm(a, b, rows, columns, bias, scale, torch.float32)


def test_scaled_mm_with_dynamic_sizes():
    calls = [scaled_operands(*sizes) for sizes in [(9, 11, 13), (2, 40, 3), (1, 7, 5)]]
    assert_matches_eager(scaled_by_rows, *calls, tol=EXACT, dynamic=True)


def test_scaled_mm_of_any_values():
    a, b = torch.randn(8, 24).to(E5M2), torch.randn(24, 16).to(E4M3)
    a[1, 2], a[3, 4], b[5, 6] = INF, NAN, NAN
    scales = torch.tensor(0.3), torch.randn(8, 1), torch.randn(1, 16)
    assert_matches_eager(scaled_by_rows, (a, b, *scales, torch.randn(16)))


@pytest.mark.parametrize(
    ("changes", "error"),
    [
        ({"scale_b": torch.ones(1, 1)}, ValueError),  # blocks of 128
        ({"bias": torch.ones(1)}, RuntimeError),
        ({"bias": torch.ones(128).to(E4M3)}, RuntimeError),
        ({"scale_result": torch.ones(2)}, RuntimeError),
        ({"scale_result": torch.ones(1).double()}, RuntimeError),
        ({"mat2": torch.ones(64, 128).to(E4M3)}, RuntimeError),
    ],
    ids=["blocks", "bias size", "bias dtype", "scale size", "scale dtype", "depth"],
)
def test_scaled_mm_rejects_what_eager_does(changes, error):
    a, b, _, rows, columns, _ = scaled_operands(4, 128, 128)
    arguments = {"mat2": b, "scale_a": rows, "scale_b": columns} | changes
    assert_rejected_like_eager(
        lambda a, rest: torch._scaled_mm(a, **rest), a, arguments, error=error
    )


SCALES = torch.tensor([0.1, 0.25, 1 / 3, 0.0137, 7.7, -0.3])
ZEROS = torch.tensor([0, 3, -7, 127, -128, 1], dtype=torch.int32)
FLOAT_ZEROS = torch.tensor([0.0, 0.5, -7.3, 200.1, 0.9, 1.0])


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_fake_quantize_per_tensor(dtype):
    fake = torch.fake_quantize_per_tensor_affine
    if_enabled = torch._fake_quantize_per_tensor_affine_cachemask_tensor_qparams
    fn = each(
        {
            "numbers": lambda x, s, z: fake(x, 0.1, 3, -128, 127),
            "unsigned": lambda x, s, z: fake(x, 0.25, 0, 0, 15),
            "32 bits": lambda x, s, z: fake(x, 1e-8, 5, -(2**31), 2**31 - 1),
            "tensors": lambda x, s, z: fake(x, s[2], z[2], -128, 127),
            "float zero point": lambda x, s, z: fake(x, s[:1].double(), z[2:3] / 2, 0, 255),
            "enabled": lambda x, s, z: if_enabled(x, s[5], z[1], z[5], -8, 7),
            "disabled": lambda x, s, z: if_enabled(x, s[5], z[1], z[0], -8, 7),
        }
    )
    x = with_columns(near_ties(SCALES, dtype), NAN, INF, -INF, -0.0, 6e4)
    assert_matches_eager(fn, (x, SCALES, ZEROS), tol=EXACT)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize(
    "zeros", [ZEROS, FLOAT_ZEROS, FLOAT_ZEROS.half()], ids=lambda z: str(z.dtype)
)
def test_fake_quantize_per_channel(dtype, zeros):
    def fn(x, scales, zeros):
        fake = torch.ops.aten.fake_quantize_per_channel_affine_cachemask
        return fake(x, scales, zeros, 0, -128, 127), fake(x.t()[None], scales, zeros, 2, -999, 999)

    x = with_columns(near_ties(SCALES, dtype, zeros), -0.0, 6e4, -6e4)
    assert_matches_eager(fn, (x, SCALES, zeros), tol=EXACT)


def test_fake_quantize_per_channel_clips_infinities_as_per_tensor_does():
    """Eager converts them to integers first, with a result that depends on the CPU."""
    x = torch.tensor([[INF, -INF, NAN, 1e30]])
    compiled = torch.compile(torch.fake_quantize_per_channel_affine, backend="fusewright")
    expected = torch.fake_quantize_per_tensor_affine(x, SCALES[0], ZEROS[0], -8, 7)
    assert_same_value(compiled(x, SCALES[:1], ZEROS[:1], 0, -8, 7), expected, EXACT)


@pytest.mark.parametrize("dynamic", [False, True])
def test_fake_quantize_gradients(dynamic):
    def fn(x, y, z, scales, zeros):
        return (
            torch.fake_quantize_per_tensor_affine(x, 0.1, 3, -8, 7),
            torch.fake_quantize_per_tensor_affine(y, scales[0], zeros[1], -8, 7),
            torch.fake_quantize_per_channel_affine(z, scales, zeros, 1, -8, 7),
        )

    def call(rows, channels):
        inputs = [torch.randn(rows, channels, requires_grad=True) for _ in range(3)]
        return *inputs, SCALES[:channels].clone(), ZEROS[:channels].clone()

    assert_matches_eager(fn, call(50, 3), call(7, 2), tol=EXACT, grad=True, dynamic=dynamic)


def test_fake_quantize_checks_zero_points_at_run_time():
    def fn(x, zeros):
        return torch.fake_quantize_per_channel_affine(x, SCALES, zeros, 0, -128, 127)

    calls = [(torch.randn(6, 5), ZEROS + shift) for shift in (1, 0, -1)]
    assert_matches_eager(fn, *calls, raises=RuntimeError, tol=EXACT)


BAD_FAKE_QUANTIZE = {
    "zero point": lambda x: torch.fake_quantize_per_tensor_affine(x, 0.1, 8, -8, 7),
    "empty range": lambda x: torch.fake_quantize_per_tensor_affine(x, SCALES[0], ZEROS[0], 1, 0),
    "integers": lambda x: torch.fake_quantize_per_tensor_affine(x.int(), 0.1, 0, -8, 7),
    "many scales": lambda x: torch.fake_quantize_per_tensor_affine(x, SCALES, ZEROS, -8, 7),
    "axis": lambda x: torch.fake_quantize_per_channel_affine(x, SCALES, ZEROS, -2, -128, 127),
    "channels": lambda x: torch.fake_quantize_per_channel_affine(x, SCALES, ZEROS, 1, -128, 127),
    "int64": lambda x: torch.fake_quantize_per_channel_affine(
        x, SCALES, ZEROS.long(), 0, -128, 127
    ),
}


@pytest.mark.parametrize("name", BAD_FAKE_QUANTIZE)
def test_fake_quantize_rejects_what_eager_does(name):
    assert_rejected_like_eager(BAD_FAKE_QUANTIZE[name], torch.randn(6, 5))


RANGES = [
    INT8,
    (0, 15, torch.uint8),
    (0, 65535, torch.uint16),
    (-(2**15), 2**15 - 1, torch.int16),
    (-(2**30), 2**30, torch.int32),
    (-448, 448, E4M3),
    (-57344, 57344, E5M2),
]


@pytest.mark.parametrize("limits", RANGES, ids=lambda limits: str(limits[2]))
def test_per_tensor(limits):
    quantize, dequantize, dtype = ops.quantize_per_tensor, ops.dequantize_per_tensor, limits[2]

    def fn(x, scale, zero, low, high):
        q = quantize.default(x, 0.1, 3, *limits)
        return (
            q,
            quantize.default(x.bfloat16(), 0.25, 0, *limits),
            quantize.tensor(x, scale, zero, *limits),
            quantize.tensor2(x.half(), scale.double(), zero, low, high, dtype),
            dequantize.tensor(q, scale, zero, *limits),
            dequantize.tensor2(q, scale, zero, low, high, dtype, out_dtype=torch.bfloat16),
            [dequantize.default(q, 0.1, 301, *limits, out_dtype=to) for to in FLOATS],
        )

    x = with_columns(near_ties(SCALES), INF, -INF, -0.0, 1e30, NAN if dtype in (E4M3, E5M2) else 0)
    tensors = SCALES[2:3].clone(), *map(torch.tensor, (-7, *limits[:2]))
    assert_matches_eager(fn, (x, *tensors), tol=EXACT)


def round_trips(x, scales, zeros):
    """Each scale serves a row of `x`, or else a quarter of one."""
    rows, zero_rows = scales[:, None], zeros[:, None]
    groups, zero_groups = rows.expand(-1, 4), zero_rows.expand(-1, 4)
    size, dtype = x.shape[1] // 4, x.dtype
    q = ops.quantize_per_token(x, rows, zero_rows, *INT8)
    results = [
        q,
        ops.quantize_per_token(x, rows, zero_rows, -448, 448, E4M3),
        ops.dequantize_per_token(q, rows, zero_rows, *INT8, dtype),
        ops.quantize_per_channel_group(x, groups, zero_groups, -8, 7, torch.int8, size),
        ops.quantize_per_channel_group(x, rows, zero_rows, *INT8, 4096),
        ops.dequantize_per_channel_group(q, groups, zero_groups, *INT8, size, dtype),
        ops.dequantize_per_channel_group(q, rows, None, *INT8, 4096, torch.float32),
        ops.dequantize_per_channel(q, scales, zeros, 0, *INT8, out_dtype=dtype),
        ops.dequantize_per_channel(q.t()[None], scales, None, -1, *INT8),
    ]
    if dtype != torch.float64:
        results.append(ops.quantize_per_channel(x, scales, zeros, 0, *INT8))
        results.append(ops.quantize_per_channel(x.t(), scales, zeros, -1, -448, 448, E4M3))
    return results


@pytest.mark.parametrize(
    "dtypes",
    [
        (torch.float32, torch.float32, torch.int32),
        (torch.float32, torch.float64, torch.int64),
        (torch.float64, torch.float32, torch.float32),
        (torch.bfloat16, torch.bfloat16, torch.int8),
        (torch.float16, torch.float16, torch.float16),
    ],
    ids=str,
)
def test_per_channel_token_and_group(dtypes):
    x = with_columns(near_ties(SCALES, dtypes[0]), INF, -INF, -0.0, 6e4)
    assert_matches_eager(round_trips, (x, SCALES.to(dtypes[1]), ZEROS.to(dtypes[2])), tol=EXACT)


def test_each_group_has_its_own_parameters():
    def fn(x, scales, zeros):
        q = ops.quantize_per_channel_group(x, scales, zeros, *INT8, 8)
        return q, ops.dequantize_per_channel_group(q, scales, zeros, *INT8, 8, torch.float32)

    def call(rows, groups):
        parameters = torch.rand(rows, groups) / 9, torch.randint(-9, 9, (rows, groups))
        return torch.randn(rows, groups * 8), *parameters

    assert_matches_eager(fn, call(5, 3), call(2, 7), tol=EXACT, dynamic=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
def test_choosing_parameters(dtype):
    def fn(x):
        return (
            ops.choose_qparams.tensor(x, -128, 127, 1e-5, torch.int8),
            ops.choose_qparams_symmetric.tensor(x, 0, 255, 1e-5, torch.uint8),
            ops.choose_qparams_symmetric.tensor(x, -127, 127, 1e-5, torch.int8),
            ops.choose_qparams_per_token_asymmetric(x, torch.int8),
        )

    x = torch.randn(200, 9).to(dtype)
    assert_matches_eager(fn, (x,), (x.abs(),), (-x.abs() * 99,), (x * 0,), (x / 1e4,), tol=EXACT)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_choosing_parameters_per_token_gives_the_traced_dtypes(dtype):
    x = torch.randn(50, 9).to(dtype)
    x[0] = 0
    scales, zeros = ops.choose_qparams_per_token(x, torch.int8)
    compiled = torch.compile(
        lambda x: ops.choose_qparams_per_token(x, torch.int8), backend=fw.backend
    )
    torch.testing.assert_close(compiled(x), (scales.double(), zeros.long()), rtol=0, atol=0)


def test_parameters_in_tensors_are_checked_at_run_time():
    def fn(x, scale, high):
        zero = torch.tensor(0)
        q = ops.quantize_per_tensor.tensor2(x, scale, zero, zero, high, torch.int8)
        return q, ops.quantize_per_channel_group(x, scale, zero, *INT8, 2)

    x, scale, high = torch.randn(3, 4), torch.tensor([0.1]), torch.tensor(127)
    calls = (x, scale * 0, high), (x, scale, high + 1), (x * NAN, scale, high), (x, scale, high)
    assert_matches_eager(fn, *calls, raises=(AssertionError, ZeroDivisionError, RuntimeError))


BAD_DECOMPOSED = {
    "range": (lambda x: ops.quantize_per_tensor(x, 0.1, 0, 0, 255, torch.int8), AssertionError),
    "dtype": (lambda x: ops.quantize_per_tensor(x, 0.1, 0, 0, 1, torch.int64), ValueError),
    "scale": (lambda x: ops.quantize_per_tensor(x, 0.0, 0, *INT8), ZeroDivisionError),
    "input": (lambda x: ops.dequantize_per_tensor(x, 0.1, 0, *INT8), AssertionError),
    "channels": (lambda x: ops.quantize_per_channel(x, SCALES, ZEROS, 1, *INT8), RuntimeError),
    "tokens": (lambda x: ops.quantize_per_token(x, SCALES[:1], ZEROS[:1], *INT8), AssertionError),
    "FP8 arithmetic": (
        lambda x: ops.dequantize_per_channel(x.to(E4M3), SCALES, None, 0, -448, 448, E4M3),
        RuntimeError,
    ),
}


@pytest.mark.parametrize("name", BAD_DECOMPOSED)
def test_decomposed_ops_reject_what_eager_does(name):
    fn, error = BAD_DECOMPOSED[name]
    assert_rejected_like_eager(fn, torch.randn(6, 5), error=error)


class Quantized(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("weight", codes(torch.int8, 6, 16))
        self.register_buffer("scales", SCALES.clone())
        self.register_buffer("zeros", ZEROS.clone())

    def forward(self, x):
        per_token = ops.choose_qparams_per_token_asymmetric(x, torch.int8)
        tokens = ops.quantize_per_token(x, *per_token, *INT8)
        per_tensor = ops.choose_qparams.tensor(x, -128, 127, 1e-5, torch.int8)
        q = ops.quantize_per_tensor.tensor(x, *per_tensor, *INT8)
        sums = torch._int_mm(q, self.weight.t())
        y = ops.dequantize_per_channel(sums, self.scales, None, 1, -(2**31), 2**31 - 1, torch.int32)
        return (
            ops.dequantize_per_token(tokens, *per_token, *INT8, torch.float32),
            ops.dequantize_per_tensor(ops.quantize_per_tensor(x, 0.1, 3, *INT8), 0.1, 3, *INT8),
            torch.fake_quantize_per_channel_affine(y / 999, self.scales, self.zeros, 1, -128, 127),
        )


def test_exported_with_a_dynamic_batch():
    model = Quantized()
    exported = export(model, (torch.randn(4, 16),), dynamic_shapes=({0: Dim("rows")},))
    program = fw.compile(exported, fallback=False)
    for rows in (1, 4, 37):
        x = torch.randn(rows, 16)
        torch.testing.assert_close(program(x), model(x), rtol=0, atol=0)


class PerChannel(torch.nn.Module):
    def forward(self, x, scales, zeros):
        return ops.quantize_per_channel(x, scales, zeros, 0, *INT8)


def test_exported_channels_are_counted_at_run_time():
    x, channels = torch.randn(6, 9), {0: Dim("channels")}
    shapes = {0: Dim("rows")}, channels, channels
    exported = export(PerChannel(), (x, SCALES, ZEROS), dynamic_shapes=shapes)
    program = fw.compile(exported, fallback=False)
    fewer = x[:4], SCALES[:4], ZEROS[:4]
    assert_same_value(program(*fewer), PerChannel()(*fewer), EXACT)
    with pytest.raises(RuntimeError, match="do not match the input's shape"):
        program(x, *fewer[1:])


def test_imports_without_the_decomposed_ops():
    script = """
import sys, torch
sys.modules["torch.ao.quantization.fx._decomposed"] = None
from fusewright._lowerings.aten import LOWERINGS
assert torch.ops.aten._int_mm.default in LOWERINGS
assert not any("quantized_decomposed" in str(op) for op in LOWERINGS)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
