"""`fw.ops.transpose_quant_batchmatmul`, against a float64 reference."""

import itertools
import re

import en_dtypes
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.export import Dim, export

import fusewright as fw
from fusewright.ops import pack_weight
from fusewright.ops import transpose_quant_batchmatmul as op

E4M3, E5M2, E8M0 = torch.float8_e4m3fn, torch.float8_e5m2, torch.float8_e8m0fnu
HIF8 = torch.uint8
PAIRS = [(E4M3, E4M3), (E4M3, E5M2), (E5M2, E4M3), (E5M2, E5M2), (torch.int8,) * 2, (HIF8, HIF8)]
USUAL = {"perm_x1": (1, 0, 2), "perm_x2": (0, 1, 2), "perm_y": (1, 0, 2)}
REFERENCE_SIZE = 32, 32, 512, 128  # B, M, K, N


def values(x):
    if x.dtype == HIF8:
        return torch.from_numpy(x.numpy().view(en_dtypes.hifloat8).astype(np.float64))
    return x.double()


def terms(x1, x2, how):
    """Both operands as [B, M, K] and [B, K, N], with any MX scales."""
    a, b = values(x1).permute(how["perm_x1"]), values(x2).permute(how["perm_x2"])
    if "group_sizes" not in how:
        return a, b
    k = torch.arange(a.shape[2])
    s1, s2 = (
        how[f"{x}_scale"].view(E8M0).double().permute(*how[f"perm_{x}"], 3) for x in ("x1", "x2")
    )
    return a * s1[:, :, k // 64, k // 32 % 2], b * s2.transpose(1, 2)[:, :, k // 64, k // 32 % 2].mT


def finished(y, how, of=lambda x: x):
    y = y + of(how.get("bias", 0))
    if "x1_scale" in how and "group_sizes" not in how:
        y = y * of(how["x2_scale"]) * of(how["x1_scale"])[:, None]
    (b, m, n), split = y.shape, how.get("batch_split_factor", 1)
    y = y.permute(how["perm_y"])
    if "out_scale" in how:
        y = y.reshape(m, 1, b * n) * of(how["out_scale"])
    return y if split == 1 else y.reshape(m, split, b * n // split).transpose(0, 1)


def check(run, x1, x2, dtype, how):
    """A float32 sum may be off by a share of the sum of its terms' magnitudes."""
    actual = run(x1, x2, dtype, **how)
    a, b = terms(x1, x2, how)
    expected = finished((a[..., None] * b[:, None]).sum(2) if a.numel() < 1e4 else a @ b, how)
    slack = 1e-6 * finished(a.abs() @ b.abs(), how, abs).nan_to_num(0, 0, 0) + 1e-37
    assert (actual.dtype, actual.shape, actual.is_contiguous()) == (dtype, expected.shape, True)
    low, high = expected - slack, expected + slack
    if dtype == torch.int8:
        low, high = (end.nan_to_num(0).clamp(-128, 127) for end in (low, high))
    low, high = low.to(dtype), high.to(dtype)
    assert (((low <= actual) & (actual <= high)) | (actual.isnan() & low.isnan())).all()


def laid_out(x, order):
    """The tensor that `order` permutes into x."""
    return x.permute(*np.argsort(order).tolist(), *range(3, x.dim())).contiguous()


def arguments(sizes, pair, scales, *, any_code=False, **how):
    b, m, k, n = sizes
    how = USUAL | how

    def operand(dtype, *shape):
        if any_code:
            return torch.randint(256, shape, dtype=torch.uint8).view(dtype)
        x = torch.randint(-5, 5, shape).float()
        return fw.ops.to_hifloat8(x) if dtype == HIF8 else x.to(dtype)

    if pair[0] == HIF8:
        how |= {"x1_dtype": "hifloat8", "x2_dtype": "hifloat8"}
    if scales == "rows":
        how |= {
            f"x{i}_scale": torch.randint(-3, 3, (size,)).float() for i, size in [(1, m), (2, n)]
        }
    elif scales != "none":
        low, high = {"two": (128, 129), "tiny": (2, 5), "mixed": (120, 134)}[scales]
        how["group_sizes"] = [0, 0, 32]
        for x, shape in [("x1", (b, m, -(-k // 64), 2)), ("x2", (b, -(-k // 64), n, 2))]:
            raw = laid_out(torch.randint(low, high, shape, dtype=torch.uint8), how[f"perm_{x}"])
            how[f"{x}_scale"] = raw if scales == "tiny" else raw.view(E8M0)
    x1, x2 = operand(pair[0], b, m, k), operand(pair[1], b, k, n)
    return laid_out(x1, how["perm_x1"]), laid_out(x2, how["perm_x2"]), how


def compiled(*args, dynamic=False, **how):
    torch.compiler.reset()
    options = {"fallback": False}
    run = torch.compile(op, backend="fusewright", fullgraph=True, dynamic=dynamic, options=options)
    return run(*args, **how)


def packed(x1, x2, dtype, **how):
    return compiled(x1, pack_weight(x2, how["perm_x2"]), dtype, **how)


@pytest.mark.parametrize("scales", ["rows", "two", "tiny", "mixed"])
@pytest.mark.parametrize("pair", PAIRS, ids=lambda pair: "-".join(map(str, pair)))
def test_the_reference_size(pair, scales):
    x1, x2, how = arguments(REFERENCE_SIZE, pair, scales)
    for run, dtype in [(op, torch.float32), (compiled, torch.float16), (packed, torch.bfloat16)]:
        check(run, x1, x2, dtype, how)


@pytest.mark.parametrize("split", [1, 4])
@pytest.mark.parametrize("dtype", [torch.float32, torch.int8], ids=str)
@pytest.mark.parametrize(("pair", "scales"), [(PAIRS[0], "mixed"), (PAIRS[4], "rows")])
def test_bias_int8_output_and_split_batches(pair, scales, dtype, split):
    b, _, _, n = REFERENCE_SIZE
    extras = {"bias": torch.randn(n) * 9, "batch_split_factor": split}
    if dtype == torch.int8:
        extras["out_scale"] = torch.randn(b * n) / 9
    x1, x2, how = arguments(REFERENCE_SIZE, pair, scales, **extras)
    for run in (op, compiled):
        check(run, x1, x2, dtype, how)


ORDERS = st.sampled_from(list(itertools.permutations(range(3))))


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(
    st.tuples(st.integers(0, 3), st.integers(0, 40), st.integers(0, 150), st.integers(0, 70)),
    st.sampled_from(PAIRS),
    st.sampled_from(["none", "rows", "mixed"]),
    st.fixed_dictionaries(dict.fromkeys(USUAL, ORDERS) | {"any_code": st.booleans()}),
    st.sampled_from([torch.float16, torch.bfloat16, torch.float32]),
    st.sampled_from([compiled, packed]),
)
def test_any_sizes_permutations_and_codes(sizes, pair, scales, how, dtype, run):
    torch.manual_seed(0)
    x1, x2, how = arguments(sizes, pair, scales, bias=torch.randn(sizes[3]), **how)
    check(op, x1, x2, dtype, how)
    check(run, x1, x2, dtype, how)


def test_int8_sums_are_exact():
    x = torch.full((9, 1, 4099), -128, dtype=torch.int8)
    bias = torch.full((9,), 1 - 4099 * 128 * 128, dtype=torch.int32)
    assert compiled(x, x.permute(1, 2, 0), torch.float32, bias=bias).unique().tolist() == [1]


class Layer(torch.nn.Module):
    def forward(self, x, w, s1, s2):
        return op((x * 2).to(E4M3), w, torch.float32, x1_scale=s1, x2_scale=s2).relu() + 1


@pytest.mark.parametrize("scales", ["rows", "mixed"])
def test_it_fuses_with_its_neighbours_and_serves_any_rows(scales):
    def inputs(m):
        torch.manual_seed(0)
        x1, x2, how = arguments((2, m, 100, 20), PAIRS[0], scales)
        return x1.float(), x2, how["x1_scale"], how["x2_scale"]

    assert [kernel.kind for kernel in fw.explain(Layer(), *inputs(9)).kernels] == ["matmul"]
    rows = {0: Dim("m")}
    exported = export(Layer(), inputs(9), dynamic_shapes=(rows, None, rows, None))
    assert "transpose_quant_batchmatmul" in str(exported.graph)
    program = fw.compile(exported, fallback=False)
    dynamic = torch.compile(
        Layer(), backend="fusewright", dynamic=True, options={"fallback": False}
    )
    for m in (9, 1, 3, 33):
        for run in (program, dynamic):
            torch.testing.assert_close(run(*inputs(m)), Layer()(*inputs(m)), rtol=1e-5, atol=0.1)


def test_autocast_changes_nothing():
    x1, x2, how = arguments((2, 5, 300, 7), PAIRS[0], "mixed")
    with torch.autocast("cpu"):
        results = [run(x1, x2, torch.float32, **how) for run in (op, compiled)]
    for result in results:
        check(lambda *_, result=result, **__: result, x1, x2, torch.float32, how)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"perm_x1": (1, 1, 2)},
            "perm_x1 should be [1, 0, 2] or another permutation of [0, 1, 2], got [1, 1, 2]",
        ),
        (
            {"x1": torch.ones(5, 2, 70)},
            "x1's type supported for float8_e5m2 or float8_e4m3fn, int8 or hifloat8, got float32",
        ),
        (
            {"x2": torch.ones(2, 70, 7).char()},
            "x2's type should be float8_e5m2 or float8_e4m3fn, like x1's, got int8",
        ),
        ({"x1_dtype": "hifloat8"}, "x1's type should be uint8 for hifloat8, got float8_e4m3fn"),
        ({"x1": torch.ones(5, 70).to(E4M3)}, "x1 should be 3-dimensional, got the shape [5, 70]"),
        ({"perm_x2": (0, 2, 1)}, "with x1's B = 2 and K = 70, got [2, 7, 70]"),
        ({"dtype": torch.int8}, "dtype should be float16, bfloat16 or float32, or int8 with"),
        ({"out_scale": torch.ones(14)}, "dtype should be int8 with out_scale, got float16"),
        ({"bias": torch.ones(8)}, "bias's shape should be [7], got [8]"),
        ({"x1_scale": torch.ones(5).half()}, "x1_scale's type should be float32, got float16"),
        ({"x1_scale": torch.ones(5).byte()}, "x1_scale's shape should be [5, 2, 2, 2], got [5]"),
        ({"group_sizes": [0, 0, 32]}, "unless the scales are float8_e8m0fnu, got [0, 0, 32]"),
        ({"batch_split_factor": 3}, "batch_split_factor should be a divisor of B = 2, got 3"),
        ({"batch_split_factor": 2, "perm_y": (0, 1, 2)}, "perm_y should be [1, 0, 2] with"),
    ],
)
def test_a_bad_argument_is_named(change, message):
    x1, x2, how = arguments((2, 5, 70, 7), PAIRS[0], "rows")
    for run in (op, compiled):
        with pytest.raises(RuntimeError) as error:
            run(**({"x1": x1, "x2": x2, "dtype": torch.float16} | how | change))
        assert message in re.sub(r"\\'", "'", str(error.value))
