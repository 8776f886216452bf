"""Small programs on which a tensor compiler must agree with eager PyTorch."""

import torch
import torch.nn.functional as F
from torch import nn

from support.cases import case

INF = float("inf")
NAN = float("nan")
EXACT = (0, 0)
REORDERED_SUM = (1e-4, 1e-4)  # room for another float32 summation order


def row(values, length=37, dtype=torch.float32):
    """Cycle `values` to an odd length, so they land in full vectors and in the tail."""
    return torch.tensor((list(values) * length)[:length], dtype=dtype)


def ramp(*shape):
    """Distinct small whole numbers: arithmetic on them is exact and misplacement shows."""
    return torch.arange(1.0, torch.Size(shape).numel() + 1).reshape(shape)


def used_batch_norm(channels, **options):
    """A batch norm whose statistics and affine terms are far from the identity."""
    norm = nn.BatchNorm2d(channels, **options)
    for tensor in norm.state_dict().values():
        if tensor.is_floating_point():
            tensor.uniform_(0.5, 2.0)
    return norm


@case(kind="identity", tol=EXACT)
def neutral_operand_promotes_and_broadcasts():
    """Adding zero or multiplying by one still promotes the dtype and broadcasts the shape."""

    def fn(counts, flags, x):
        promoted = counts + 0.0, counts / 1, flags * 1, x + torch.zeros(3, dtype=torch.float64)
        return promoted, x + torch.zeros(2, 3), x * torch.ones(1, 1, 1)

    return fn, [(torch.tensor([4, -1, 9]), torch.tensor([True, False]), ramp(3))]


@case(kind="identity", tol=EXACT)
def zero_keeps_its_sign_rules():
    """-0.0 + 0.0 is +0.0, -0.0 - 0.0 is -0.0, and 0 - x is not -x."""

    def fn(x):
        return x + 0.0, x - 0.0, 0.0 - x, -x, 1 / (x + torch.zeros_like(x))

    return fn, [(row([-0.0, 0.0, 2.0, -4.0]),)]


@case(kind="identity", tol=EXACT)
def self_cancelling_terms_keep_nan():
    """x * 0, x - x, x / x and x == x are not constants when x holds NaN or infinity."""

    def fn(x):
        return x * 0, x * torch.zeros_like(x), x - x, x / x, x == x

    return fn, [(row([NAN, INF, -INF, -3.0, 0.0, 5.0]),)]


@case(kind="identity", tol=EXACT)
def no_op_result_is_a_fresh_tensor():
    """An operation that changes no value still returns memory separate from its input."""

    def fn(x):
        return x * 1, x / 1.0, x + 0, x**1, F.pad(x, (0, 0)), torch.cat([x]), x.repeat(1, 1)

    return fn, [(ramp(2, 5),), (-ramp(2, 5),)]


@case(kind="identity", tol=EXACT)
def clones_stay_separate_and_views_stay_shared():
    """Clones and repeated expressions get their own memory, while views share their base's."""

    def fn(x):
        y = x * 2
        return x.clone(), x[1:], y, y.clone(), x * 2, y.t()

    return fn, [(ramp(3, 4),)]


@case(kind="identity", tol=EXACT)
def cast_through_integer_loses_information():
    """A cast through an integer, bool or float32 drops whatever that type cannot hold."""

    def fn(x, n):
        return x.int().float(), x.bool().float(), n.to(torch.int8).long(), n.float().long()

    return fn, [(row([2.75, -2.75, 0.25, -0.25, 0.0]), row([300, -129, 2**24 + 1], 37, torch.long))]


@case(kind="identity")
def reduction_of_one_element_keeps_dtype_rules():
    """Reducing a size-1 dimension still widens bool and small integers; any keeps uint8."""

    def fn(flags, small):
        return flags.sum(1), small.sum(1, keepdim=True) * 2, small.prod(1), small.any(1)

    return fn, [(torch.tensor([[True], [False]]), torch.tensor([[200], [0]], dtype=torch.uint8))]


@case(kind="cat_slice_pad", tol=EXACT)
def split_then_cat_respects_order_and_dim():
    """cat undoes split only for all the pieces, in order, along the same dimension."""

    def fn(x):
        a, b, c = x.split(2, dim=-1)
        return torch.cat([c, a, b], 1), torch.cat([a, b], 1), torch.cat([a, b, c], 0)

    return fn, [(ramp(3, 6),)]


@case(kind="cat_slice_pad", tol=EXACT)
def slice_bounds_are_clamped():
    """Bounds beyond either end are clamped before the step applies; crossed bounds are empty."""

    def fn(x):
        return x[-50::2] + 1, x[2:50:3] + 1, x[:-50] + 1, x[5:2] + 1, x[1::2][-3::2] + 1

    return fn, [(ramp(9),)]


@case(kind="cat_slice_pad", tol=EXACT)
def negative_pad_crops():
    """A negative pad crops, alone, next to a positive pad, and ahead of a matmul."""

    def fn(x, w):
        restored = F.pad(F.pad(x, (-2, 0)), (2, 0))
        return F.pad(x * 2, (0, -4)) @ w, F.pad(x, (2, -3, -1, 1), value=-7.0), restored

    return fn, [(ramp(4, 7), ramp(3, 2))]


@case(kind="cat_slice_pad")
def zero_pad_is_not_pool_padding():
    """Explicit zeros win a max pool over negative data and count in an average pool."""

    def fn(x):
        framed = F.pad(x, (1, 1, 1, 1))
        return F.max_pool2d(framed, 2), F.avg_pool2d(framed, 3, 1, 1, count_include_pad=False)

    return fn, [(-ramp(1, 2, 4, 4),)]


@case(kind="mutation", tol=EXACT)
def read_before_write_sees_old_values():
    """A value computed before an in-place update uses the old data, also via a dtype view."""

    def fn(x):
        doubled, bits = x * 2, x.view(torch.int32) >> 23
        x[1:].mul_(-8)
        return doubled, bits, x * 2

    return fn, [(ramp(3, 7),)]


@case(kind="mutation", tol=EXACT)
def repeated_indices_update_once_or_accumulate():
    """With repeated indices, t[i] += 1 applies once while index_add_ applies every time."""

    def fn(once, every, index):
        once[index] += 1
        every.index_add_(0, index, every[index])
        return once + every

    return fn, [(ramp(4, 3), ramp(4, 3), torch.tensor([2, 0, 2, 2]))]


@case(kind="mutation", tol=EXACT)
def value_copied_into_input_stays_separate():
    """A result that is both stored into an input and returned does not alias that input."""

    def fn(cache, entry):
        updated = cache.select_scatter(entry, 0, 1)
        cache.copy_(updated)
        return updated, cache[2]

    return fn, [(ramp(3, 4), -ramp(4))]


@case(kind="layout", tol=EXACT)
def channels_last_is_preserved():
    """Results keep a channels-last input's layout, and flattening follows logical order."""

    def fn(x, bias):
        return (x + bias).relu(), F.channel_shuffle(x, 2), F.max_pool2d(x, 2), (x * 2).flatten(1)

    x = ramp(2, 6, 4, 5).contiguous(memory_format=torch.channels_last)
    return fn, [(x, -ramp(6, 1, 1) * 9)]


@case(kind="layout")
def empty_reductions_give_their_identity():
    """Over no elements sum is 0, prod is 1, mean is NaN and a matmul leaves just its bias."""

    def fn(x, w, bias):
        reduced = x.sum(1), x.prod(1), x.mean(1), torch.var_mean(x, 1), (x > 0).all(1), x.sum(0)
        return reduced, F.linear(x, w, bias)

    return fn, [(torch.empty(3, 0), torch.empty(4, 0), ramp(4))]


@case(kind="dynamic", dynamic=True, tol=EXACT)
def sizes_shrink_to_one_and_zero():
    """A given or derived size first seen as large may later be 1, and broadcast, or be 0."""

    def fn(x, y):
        sampled = y[::4]
        return x + sampled, (x * sampled).sum(0)

    sizes = [(5, 20), (5, 3), (5, 1), (1, 1), (0, 1), (2, 7)]
    return fn, [(ramp(m, 3), ramp(n, 3)) for m, n in sizes]


@case(kind="dynamic", dynamic=True, tol=EXACT)
def negative_size_arithmetic_floors():
    """// and % on negative size expressions follow Python, as values and as pad widths."""

    def fn(x):
        n = x.shape[0]
        return x + (3 - n) // 4, x * ((2 - n) % 5), x + n // -3, F.pad(x, (0, -n % 8)).view(-1, 8)

    return fn, [(ramp(n),) for n in (10, 13, 21, 16, 2)]


@case(kind="dynamic", dynamic=True, tol=REORDERED_SUM)
def scale_follows_a_symbolic_size():
    """A factor derived from a size, as in attention or a mean, is recomputed on every call."""

    def fn(q, kv):
        return F.scaled_dot_product_attention(q, kv, kv), kv.mean(2) * q.shape[-1] ** -0.5

    sizes = [(5, 8), (7, 20), (11, 6)]
    return fn, [(torch.randn(1, 2, 3, d), torch.randn(1, 2, n, d)) for n, d in sizes]


@case(kind="data_dependent", tol=EXACT)
def nonzero_count_changes():
    """nonzero gives row-major coordinates of some, none, one or all elements; NaN counts."""

    def fn(x):
        where = x.nonzero()
        return where, where[:, 0] * 10 + where[:, 1]

    grids = [[0, 2, NAN, -0.0, 1, 0], [0] * 6, [0, 0, 0, 0, 0, 3], [1] * 6]
    return fn, [(row(grid, 6).view(2, 3),) for grid in grids]


@case(kind="data_dependent")
def unique_outputs_stay_consistent():
    """unique's values, inverse and counts agree however many distinct values there are."""

    def fn(x):
        values, inverse, counts = x.unique(return_inverse=True, return_counts=True)
        return values * counts, values[inverse], inverse

    return fn, [(row(values, 7, torch.long),) for values in ([5, -2, 5, 9], [4], range(7))]


@case(kind="data_dependent", tol=EXACT)
def repeat_interleave_follows_its_counts():
    """Per-row repeat counts, zeros among them, decide both the length and the contents."""

    def fn(x, counts):
        return x.repeat_interleave(counts, dim=0) + 1

    repeats = [[2, 0, 3], [0, 5, 0], [0, 0, 0], [0, 0, 1]]
    return fn, [(ramp(3, 2), torch.tensor(counts)) for counts in repeats]


@case(kind="numerics")
def softmax_with_infinite_logits():
    """Only an all -inf row makes softmax NaN; leading -inf and huge logits stay finite."""

    def fn(x):
        return x.softmax(1), x.log_softmax(1), x.logsumexp(1)

    late = torch.cat([row([-INF], 35), ramp(2)])
    return fn, [(torch.stack([row([-INF]), late, row([3e4, -3e4]), row([-2e4])]),)]


@case(kind="numerics", tol=(1e-2, 1e-2))
def variance_survives_a_large_mean():
    """Variance and normalisation do not cancel away when the mean dwarfs the spread."""

    def fn(x):
        return x.var(-1), x.std(-1, correction=0), F.layer_norm(x, (67,))

    return fn, [(torch.randn(3, 67) + 8000,)]


@case(kind="numerics", tol=EXACT)
def integers_wrap_at_every_step():
    """An integer intermediate wraps to its own width before the next operation reads it."""

    def fn(u8, i8, i32):
        narrow = (u8 + u8) // 2, (u8 * u8).float(), u8 - 201 > 50, i8.abs().long()
        return narrow, i32 + 1 > i32, (i32 * 2).long(), i32.sum()

    u8, i8 = row([200, 16, 3], dtype=torch.uint8), row([-128, 127, -5], dtype=torch.int8)
    return fn, [(u8, i8, row([2**31 - 1, 2**30, -7], dtype=torch.int32))]


@case(kind="numerics", tol=EXACT)
def float_to_integer_truncates():
    """In-range casts to integers truncate toward zero, while round sends ties to even."""

    def fn(x):
        return x.to(torch.int8), x.abs().to(torch.uint8), (x * 2**33).long(), x.round().int()

    return fn, [(row([0.5, 1.5, 2.5, -0.99, -2.5, 126.9, -127.9, 0.49999997]),)]


@case(kind="numerics")
def vector_tails_do_not_leak_into_reductions():
    """Lanes past the end of an odd-sized row contribute nothing to a reduction."""

    def fn(x, u8):
        floats = (-x).amax(1), x.amin(1), x.prod(1), x.exp().sum(1), (x > 0).all(1), (x + 1).sum(0)
        return floats, u8.amin(1), u8.argmin(1), (-u8.to(torch.int8)).amax(1)

    def inputs(n):
        return 1 + torch.rand(3, n) / 64, torch.randint(1, 100, (3, n), dtype=torch.uint8)

    return fn, [inputs(n) for n in (19, 3, 15, 33, 67)]


@case(kind="fp8", tol=EXACT)
def fp8_rounds_once_to_nearest_even():
    """Casts to FP8 round once, ties to even, through the subnormals and down to signed zero."""

    def fn(x):
        return x.to(torch.float8_e4m3fn).float(), (x / 128).to(torch.float8_e5m2).float()

    ties = torch.arange(-40, 41) * 2.0**-10
    return fn, [(torch.cat([ties, ties * (1 + 2.0**-20), ties * (1 - 2.0**-20)]),)]


@case(kind="matmul", tol=EXACT)
def addend_broadcasts_and_promotes():
    """What is added to a product may be a row, a column, larger than it or of a wider dtype."""

    def fn(a, b, addend):
        return (a @ b + addend).relu()

    addends = [ramp(4), ramp(4, 1), torch.tensor(3.0), ramp(2, 4, 4), ramp(4).double() / 3]
    calls = [(ramp(4, 3) - 6, ramp(3, 4), addend) for addend in addends]
    return fn, [*calls, (ramp(1, 3), ramp(3, 4), ramp(5, 4))]


@case(kind="matmul", tol=EXACT)
def beta_zero_ignores_the_addend():
    """With beta=0 NaN and infinity in the addend are ignored; an explicit 0 * c keeps them."""

    def fn(c, a, b):
        batched = torch.baddbmm(c, a[None], b[None], beta=0, alpha=2)
        return torch.addmm(c, a, b, beta=0) + 1, batched, a @ b + 0 * c

    return fn, [(row([NAN, INF, 1.0], 5), ramp(m, 3), ramp(3, 5)) for m in (1, 4)]


@case(kind="matmul", tol=EXACT)
def product_with_several_consumers():
    """A product that is returned or read again is not overwritten by a fused epilogue."""

    def fn(a, b, residual):
        product = a @ b
        activated = (product + residual).relu()
        return product, activated, product - product.mT, activated.sum(-1), residual * 2

    return fn, [(ramp(2, 5, 3) - 15, ramp(2, 3, 5), ramp(2, 5, 5))]


@case(kind="errors", raises=IndexError)
def embedding_rejects_bad_ids():
    """An id that is negative or past the table raises, and the next valid call still works."""

    def fn(ids, table):
        return F.embedding(ids, table).sum(0)

    batches = [[0, 5, 2], [0, 6, 2], [0, 5, -1], [2**32, 5, 2], [1, 1, 4]]
    return fn, [(torch.tensor(ids), ramp(6, 4)) for ids in batches]


@case(kind="errors", raises=RuntimeError)
def gather_rejects_bad_indices():
    """gather raises on an index outside its dimension, even one still inside the storage."""

    def fn(x, index):
        return (x + 1).gather(1, index) * 2

    columns = [[0, 3, 1], [4, 3, 1], [0, -1, 1], [2, 2, 2]]
    return fn, [(ramp(3, 4), torch.tensor(column)[:, None]) for column in columns]


@case(kind="errors", raises=RuntimeError)
def integer_division_by_zero_raises():
    """A zero integer divisor raises a Python exception and leaves the process usable."""

    def fn(a, b):
        return a // b, a % b

    return fn, [(torch.arange(37), row(b, dtype=torch.long)) for b in ([3, -2], [3, 0], [5])]


@case(kind="weights", tol=REORDERED_SUM)
def weights_updated_in_place():
    """In-place changes to weights and statistics show in the next call, even through .data."""
    model = nn.Sequential(nn.Conv2d(2, 3, 3), used_batch_norm(3), nn.Flatten(), nn.Linear(12, 5))
    x = torch.randn(2, 2, 4, 4)

    def calls():
        yield (x,)
        with torch.no_grad():
            model[0].weight.mul_(-2)
        yield (x,)
        model[1].running_var.add_(3)
        yield (x,)
        model[3].weight.data.neg_()  # leaves the parameter's version counter unchanged
        yield (x,)

    return model.eval(), calls()


@case(kind="weights", tol=REORDERED_SUM)
def weights_reloaded_from_state_dict():
    """load_state_dict shows in the next call, whether it copies or replaces the parameters."""

    def fresh():
        return nn.Sequential(nn.Linear(6, 17), nn.ReLU(), nn.Linear(17, 3)).eval()

    model, x = fresh(), torch.randn(4, 6)

    def calls():
        yield (x,)
        for assign in (False, True):
            model.load_state_dict(fresh().state_dict(), assign=assign)
            yield (x,)

    return model, calls()


@case(kind="conv_bn", tol=REORDERED_SUM)
def grouped_transposed_conv_folds_per_output_channel():
    """A norm after a grouped transposed convolution scales output, not input, channels."""
    model = nn.Sequential(nn.ConvTranspose2d(4, 4, 3, stride=2, groups=2), used_batch_norm(4))
    return model.eval(), [(torch.randn(2, 4, 3, 3),)]


@case(kind="grad", grad=True)
def overwritten_slice_gets_no_gradient():
    """Gradient reaches the base only outside an overwritten slice, also under a reduction."""

    def fn(base, patch):
        return base.slice_scatter(patch, 1, 0, 5, 2).sum(1)

    return fn, [(ramp(2, 7, 3).requires_grad_(), ramp(2, 3, 3).requires_grad_())]
