"""The 8-bit floats: every code, and every boundary at which rounding changes."""

import en_dtypes
import ml_dtypes
import numpy as np
import pytest
import torch
import torch.nn.functional as F

import fusewright as fw
from support.harness import EXACT, assert_matches_eager, assert_same_value, each

E4M3, E5M2, E8M0 = torch.float8_e4m3fn, torch.float8_e5m2, torch.float8_e8m0fnu
OTHERS = {
    E4M3: ml_dtypes.float8_e4m3fn,
    E5M2: ml_dtypes.float8_e5m2,
    E8M0: ml_dtypes.float8_e8m0fnu,
}
CODES = torch.arange(256, dtype=torch.uint8)
# Every float32 with four fraction bits, and its two neighbours.
BOUNDARIES = (
    ((torch.arange(1 << 13)[:, None] << 19) + torch.arange(-1, 2))
    .flatten()
    .int()
    .view(torch.float32)
)


def compiled(fn, target="host"):
    options = {"fallback": False, "target": target}
    return torch.compile(fn, backend="fusewright", fullgraph=True, options=options)


def decoded_by(kind):
    return torch.from_numpy(CODES.numpy().view(kind).astype(np.float32))


def encoded_by(kind, x):
    with np.errstate(all="ignore"):
        return torch.from_numpy(x.numpy().astype(kind).view(np.uint8))


@pytest.mark.parametrize("dtype", OTHERS, ids=str)
def test_every_code(dtype):
    wider = [torch.float32, torch.float64, torch.float16, torch.bfloat16, torch.bool, *OTHERS]
    casts = each({str(to): lambda x, to=to: x.view(dtype).to(to) for to in wider})
    assert_matches_eager(casts, (CODES,), tol=EXACT)
    assert_same_value(
        compiled(torch.Tensor.float)(CODES.view(dtype)), decoded_by(OTHERS[dtype]), EXACT
    )


@pytest.mark.parametrize("dtype", OTHERS, ids=str)
def test_every_boundary(dtype):
    def encode(x):
        return x.to(dtype).view(torch.uint8)

    for source in (torch.float32, torch.float64, torch.float16, torch.bfloat16):
        assert_matches_eager(encode, (BOUNDARIES[~BOUNDARIES.isnan()].to(source),))
    assert_matches_eager(encode, (BOUNDARIES,))

    # The libraries differ on overflow, and on what is no normal scale.
    limits = torch.finfo(dtype)
    x = BOUNDARIES[
        (limits.max >= BOUNDARIES)
        & (2 * limits.min <= BOUNDARIES if dtype == E8M0 else limits.min <= BOUNDARIES)
    ]
    assert torch.equal(compiled(encode)(x), encoded_by(OTHERS[dtype], x))


@pytest.mark.parametrize("wrap", [lambda fn: fn, compiled], ids=["eager", "compiled"])
def test_hifloat8(wrap):
    assert_same_value(wrap(fw.ops.from_hifloat8)(CODES), decoded_by(en_dtypes.hifloat8), EXACT)
    expected = encoded_by(en_dtypes.hifloat8, BOUNDARIES)
    assert torch.equal(wrap(fw.ops.to_hifloat8)(BOUNDARIES), expected)


@pytest.mark.parametrize("rows", [1, 3, 9])
@pytest.mark.parametrize("dtype", [E4M3, E5M2, torch.uint8], ids=["e4m3", "e5m2", "hifloat8"])
def test_every_code_inside_a_matmul(dtype, rows):
    def fn(x, codes):
        w = fw.ops.from_hifloat8(codes) if dtype == torch.uint8 else codes.view(dtype).float()
        return x @ w.t(), x.to(E5M2).float() @ w.t()

    assert_matches_eager(fn, (torch.rand(rows, 256) + 1, CODES.diag()), tol=(0, 1e-45))


def test_movement_keeps_every_bit():
    def fn(codes, ids):
        x = codes.view(E5M2).view(16, 16)
        moved = x.t().contiguous(), torch.cat([x, x]), F.embedding(ids, x), x[ids], F.pad(x, (1, 2))
        chosen = torch.where(codes.view(16, 16) % 3 == 0, x, x.flip(0))
        return [y.view(torch.uint8) for y in (*moved, chosen, torch.full_like(x, 1.5))]

    assert_matches_eager(fn, (CODES, torch.tensor([15, 7, 0])))


def test_arithmetic_is_left_to_pytorch():
    x = CODES.view(E4M3)
    assert_matches_eager(lambda x: (x * x, x == x[9]), (x,), tol=EXACT, fallback=True)
    with pytest.raises(NotImplementedError), pytest.warns(fw.FallbackWarning):
        torch.compile(lambda x: x + x, backend="fusewright")(x)


@pytest.mark.parametrize("rows", [1, 3, 40])
@pytest.mark.parametrize("dtype", [E4M3, E5M2, torch.int8], ids=str)
def test_a_weight_is_expanded_only_inside_the_matmul(dtype, rows):
    def by_channel(x, w, scale):
        return x @ (w.float() * scale[:, :1].repeat_interleave(128, 0)[:300]).t()

    def by_block(x, w, scale):
        return (
            x
            @ (
                w.float() * scale.repeat_interleave(128, 0).repeat_interleave(128, 1)[:300, :500]
            ).t()
        )

    def in_16_bits(x, w, scale):
        return F.linear(x.bfloat16(), w.bfloat16())

    args = torch.randn(rows, 500), (torch.randn(300, 500) * 9).to(dtype), torch.rand(3, 4) / 99
    for fn, tol in [
        (by_channel, (1e-5, 1e-5)),
        (by_block, (1e-5, 1e-5)),
        (in_16_bits, (1e-2, 1e-2)),
    ]:
        report = fw.explain(fn, *args)
        assert [kernel.kind for kernel in report.kernels] == ["matmul"]
        assert report.peak_memory < args[1].numel() * 2
        assert_matches_eager(fn, args, tol=tol)


@pytest.mark.parametrize(
    ("target", "instruction"),
    [
        ("avx512-vnni", "dot_mixed"),
        ("avx2-vnni", "dot_mixed"),
        ("avx2", "dot_pairs"),
        ("neon-dot", "dot_bytes"),
    ],
)
def test_bytes_are_multiplied_as_bytes_even_when_they_come_from_a_kernel(target, instruction):
    def fn(x, w):
        return (x.softmax(-1) * 127).to(torch.int8).int() @ w.int().t()

    args = torch.randn(20, 64), torch.randint(-128, 128, (50, 64), dtype=torch.int8)
    assert instruction in fw.explain(fn, *args, target=target).kernels[-1].code


@pytest.mark.parametrize("format", ["fp8", "mxfp8", "int8"])
def test_no_expanded_weight_is_saved_for_the_backward_pass(format):
    model = fw.quantize(
        torch.nn.Sequential(torch.nn.LayerNorm(256), torch.nn.Linear(256, 128)), format
    )
    x, saved = torch.randn(8, 256, requires_grad=True), []
    with torch.autograd.graph.saved_tensors_hooks(
        lambda t: saved.append(t.nbytes) or t, lambda t: t
    ):
        y = compiled(model)(x)
    assert max(saved) == 256 * 128
    torch.testing.assert_close(*(torch.autograd.grad(z.square().sum(), x) for z in (y, model(x))))


def test_shrunk_sums_can_be_switched_off():
    def fn(x, w, scale):
        return x @ (w.float() * scale)

    args = torch.full((1, 8), 2.0**-100), torch.full((8, 8), 4.0).to(E4M3), torch.tensor(2.0**127)
    assert compiled(fn)(*args).unique().tolist() == [2.0**32]
    as_written = torch.compile(fn, backend="fusewright", options={"disable": ["shrink_sums"]})
    assert torch.equal(as_written(*args), fn(*args))
