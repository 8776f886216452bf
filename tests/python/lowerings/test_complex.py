"""Complex arithmetic and Fourier transforms."""

import pytest
import torch
from torch import fft, nn
from torch.testing import assert_close

import fusewright as fw
from support.harness import INF, NAN, assert_matches_eager, each

REORDERED_SUM = (1e-4, 1e-4)


def signal(*shape, dtype=torch.complex64, grad=False):
    return torch.randn(shape, dtype=dtype, requires_grad=grad)


def rotate(x, table):
    pairs = torch.view_as_complex(x.float().reshape(*x.shape[:-1], -1, 2))
    return torch.view_as_real(pairs * table[: x.shape[0]]).flatten(1).type_as(x)


ARITHMETIC = {
    "add": lambda a, b: (a + b, a.sub(b, alpha=2j), 1j - a, a + b.real),
    "mul": lambda a, b: (a * b.conj(), a * 2, b.imag * 1j, a**2),
    "div": lambda a, b: a / b,
    "exp": lambda a, b: a.exp(),
    "polar": lambda a, b: (a.abs(), a.angle(), torch.polar(a.real, b.imag)),
}


def test_arithmetic_at_the_edges():
    parts = torch.tensor([0.0, -0.0, 1.5, -3.0, INF, -INF, NAN])
    a, b, c, d = torch.cartesian_prod(parts, parts, parts, parts).T

    def as_pairs(a, b):
        results = each(ARITHMETIC)(a, b) | {"equal": (a == b, a != 1.5, a.bool())}
        return torch.utils._pytree.tree_map(
            lambda z: torch.view_as_real(z) if z.is_complex() else z, results
        )

    assert_matches_eager(as_pairs, (torch.complex(a, b), torch.complex(c, d)))


def test_gradients():
    ops = ARITHMETIC | {
        "others": lambda a, b: (a.log(), a.sgn(), a.reciprocal(), a @ b.mH),
        "sums": lambda a, b: (a.sum(0), b.mean(), a.cumsum(1)),
        "moves": lambda a, b: (torch.cat([a[1:], b.real]), a.t() * 1, a.flip(0), a[:, 1] * 1),
        "where": lambda a, b: torch.where(a.real > 0, a, 1j),
    }
    args = signal(3, 5, grad=True), signal(3, 5, grad=True)
    assert_matches_eager(each(ops), args, grad=True, tol=REORDERED_SUM)


def test_rotary_embeddings_at_any_size():
    calls = [(torch.randn(n, 2 * m, requires_grad=True), signal(7, m)) for n, m in [(3, 5), (4, 9)]]
    assert_matches_eager(rotate, *calls, dynamic=True, grad=True)


def test_views_and_lazy_conjugates_cross_the_edges():
    def fn(z, x):
        w = z * 2
        torch.view_as_complex(x).mul_(z[0, :2])
        return w, w.conj(), w.imag, z.t(), z.conj().imag + 1, z.cdouble(), w[:0].sum(0), x.cfloat()

    compiled = torch.compile(fn, backend="fusewright", options={"fallback": False})
    assert_matches_eager(fn, (signal(4, 6).t()[1::2], torch.randn(2, 2)))
    z, x = signal(3, 4).conj(), torch.randn(2, 2)
    assert_close(compiled(z, x.clone()), fn(z, x.clone()))


def test_a_result_may_be_changed_in_place():
    z = signal(3, grad=True)
    torch.compile(lambda z: z * z, backend="fusewright")(z).mul_(2).real.sum().backward()
    assert_close(z.grad, 4 * z.detach().conj())


def test_kernels_read_what_a_fallback_returns():
    def fn(z):
        return torch.linalg.inv(z * 2).abs(), (z.conj() + 1).sqrt().t() * z

    assert_matches_eager(fn, (signal(3, 3),), fallback=True, tol=REORDERED_SUM)


@pytest.mark.parametrize("length", [1, 7, 400, 2048])
def test_a_nan_stays_in_its_own_signal(length):
    def fn(x):
        spectrum = fft.rfft(x, norm="ortho")
        return spectrum.abs(), fft.irfft(spectrum * 1j, length, norm="ortho")

    x = torch.randn(3, length)
    x[1, 0] = NAN
    actual = torch.compile(fn, backend="fusewright", options={"fallback": False})(x)
    for ours, eagers in zip(actual, fn(x), strict=True):
        assert_close(ours[::2], eagers[::2])
    assert actual[0][1].isnan().all()


def test_gradients_of_transforms():
    def fn(x):
        window = torch.hann_window(16, dtype=x.dtype)
        frames = torch.stft(x.flatten(1), 16, 4, window=window, return_complex=True)
        image = fft.irfft2(fft.rfft2(x) ** 2, x.shape[1:])
        return frames.abs() ** 2, image, fft.ifft(fft.fft(x, 135, 1) + 1j, dim=2).imag * 1

    assert_matches_eager(fn, (signal(2, 6, 9, dtype=torch.float64, grad=True),), grad=True)


def test_many_samples_are_left_to_pytorch():
    with pytest.warns(fw.FallbackWarning, match="faster"):
        torch.compile(lambda x: fft.rfft(x).abs(), backend="fusewright")(torch.randn(64, 256))


class FrontEnd(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("window", torch.hann_window(400))
        self.register_buffer("table", signal(201))

    def forward(self, x):
        frames = torch.stft(x, 400, 160, window=self.window, return_complex=True)
        return (frames.t() * self.table).real


def test_a_saved_front_end_with_a_complex_buffer(tmp_path):
    model, samples = FrontEnd(), {0: torch.export.Dim.DYNAMIC}
    program = fw.compile(torch.export.export(model, (torch.randn(1600),), dynamic_shapes=[samples]))
    program.save(tmp_path / "front.fw", targets=["host"])
    x = torch.randn(16000)
    for run in program, fw.load(tmp_path / "front.fw"):
        assert_close(run(x), model(x), rtol=1e-4, atol=1e-4)
