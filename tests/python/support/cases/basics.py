"""The programs that each named pass and fusion is meant for. All must agree with eager PyTorch."""

import torch
import torch.nn.functional as F

from support.cases import case

CLOSE = (1e-3, 1e-3)


def randn(*shape):
    return torch.randn(shape)


@case(kind="pass", tol=CLOSE)
def cast_standard():
    return lambda x: x.to(torch.float32).relu(), [(randn(256, 5),)]


@case(kind="pass", tol=CLOSE)
def cat_slice_cat():
    def fn(x):
        joined = torch.cat([x[..., :256], x[..., 256:640], x[..., 640:]], -1)
        return torch.cat([joined[..., :512], joined[..., 512:]], -1).relu()

    return fn, [(randn(1, 3, 64, 1024),)]


@case(kind="pass", tol=CLOSE)
def fold_add_sub_mul_div():
    def fn(x):
        zeros, ones = torch.zeros_like(x), torch.ones_like(x)
        return x + 0, zeros + x, x - zeros, torch.rsub(zeros, x), x * 1, ones * x, x / 1, x / ones

    return fn, [(randn(2, 4, 8),), (torch.randint(-9, 9, (1, 2, 3)),)]


@case(kind="pass", tol=CLOSE)
def fold_cat():
    def fn(a, b, c, d, e):
        return torch.cat([torch.cat([torch.cat([a, b], 1), c], 1), torch.cat([d, e], 1)], 1)

    return fn, [tuple(randn(2, 4) for _ in range(5))]


@case(kind="pass", tol=CLOSE)
def fold_clone_detach_to_copy():
    def fn(x):
        return x.clone().relu(), x.detach().exp(), x.to(x.dtype, copy=True).tanh()

    return fn, [(randn(3, 3),)]


@case(kind="pass", tol=CLOSE)
def fold_expand():
    return lambda x: x.expand(256, 128, 1).relu(), [(randn(256, 128, 1),)]


@case(kind="pass", tol=CLOSE)
def fold_reduce():
    return lambda x: (x.sum((1, 3)), x.sum((1, 3), keepdim=True)), [(randn(128, 1, 64, 1),)]


@case(kind="pass", tol=CLOSE, dynamic=True)
def fold_sink_view():
    """The view's target shape is itself symbolic, as in BERT with a dynamic sequence length."""

    def fn(x, bias):
        rows = x.view(x.shape[0] * x.shape[1], x.shape[2])
        return x.view(1, -1).relu(), (rows + bias).relu().view(x.shape)

    return fn, [(randn(2, 3, 4), randn(4)), (randn(5, 7, 6), randn(6))]


@case(kind="pass", tol=CLOSE)
def fold_where():
    return lambda mask, x: torch.where(mask, x, x).relu(), [(randn(3, 4) > 0, randn(3, 4))]


@case(kind="pass", tol=CLOSE)
def pad_slice():
    return lambda x: F.pad(x, (0, 0, 0, 14))[:, :50].relu(), [(randn(128, 50, 128),)]


@case(kind="streams", tol=CLOSE)
def forty_inputs_in_ten_towers():
    def fn(*inputs):
        towers = []
        for first in range(0, 40, 4):
            ids, table, w1, w2 = inputs[first : first + 4]
            towers.append((F.embedding(ids, table).sum(1) @ w1).relu() @ w2)
        return torch.cat(towers, 1).softmax(1)

    def tower(width):
        weights = randn(width, 2 * width) / width, randn(2 * width, 8) / width
        return torch.randint(500, (16, 5)), randn(500, width), *weights

    return fn, [tuple(t for width in range(24, 104, 8) for t in tower(width))]


@case(kind="epilogue", tol=(2e-3, 1e-2))
def matmul_relu_add_in_half_precision():
    args = randn(32, 16, 16).half(), randn(16, 16).half(), randn(32, 16, 16).half()
    return lambda x, w, b: torch.relu(x @ w) + b, [args]


@case(kind="data_dependent")
def nonzero():
    return lambda x: torch.nonzero(x), [(torch.tensor(v),) for v in ([1, 0, 1, 0], [0, 0, 0, 7])]
