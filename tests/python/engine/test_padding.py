"""The pass `skip_padding`, and the option `padding`."""

import copy
import math

import pytest
import torch
import torch.nn.functional as F
import transformers
from torch import nn

import fusewright as fw
from support.harness import examples_in

WIDTH, HEADS, WORDS = 24, 3, 50
LOWEST = torch.finfo(torch.float32).min


@pytest.fixture(autouse=True)
def inference():
    with torch.no_grad():
        yield


def fused(q, k, v, mask):
    return F.scaled_dot_product_attention(q, k, v, mask[:, None, None])


def causal(q, k, v, mask):
    return F.scaled_dot_product_attention(
        q, k, v, mask[:, None, None] & mask.new_ones(q.shape[2], q.shape[2]).tril()
    )


def added(value):
    def attend(q, k, v, mask):
        return (q @ k.mT / 3 + (~mask[:, None, None]) * value).softmax(-1) @ v

    return attend


def filled(q, k, v, mask):
    return (q @ k.mT).masked_fill(~mask[:, None, None], -1e9).softmax(-1) @ v


def with_slopes(q, k, v, mask):
    places = torch.arange(q.shape[2])
    slopes = (places - places[:, None]).abs() * -torch.arange(HEADS)[:, None, None] / 4
    return F.scaled_dot_product_attention(q, k, v, slopes.where(mask[:, None, None], -math.inf))


class Encoder(nn.Module):
    def __init__(self, head, attend=fused):
        super().__init__()
        self.head, self.attend = head, attend
        self.embedding = nn.Embedding(WORDS, WIDTH)
        self.inner = nn.ModuleList(nn.Linear(WIDTH, 3 * WIDTH) for _ in range(2))
        self.outer = nn.ModuleList(nn.Linear(WIDTH, WIDTH) for _ in range(2))

    def forward(self, ids, mask):
        x = self.embedding(ids)
        for inner, outer in zip(self.inner, self.outer, strict=True):
            q, k, v = (y.unflatten(2, (HEADS, -1)).transpose(1, 2) for y in inner(x).chunk(3, -1))
            mixed = self.attend(q, k, v, mask).transpose(1, 2).flatten(2)
            x = F.layer_norm(x + F.gelu(outer(mixed)), [WIDTH])
        return self.head(x, mask)


def mean(x, mask):
    return (x * mask[..., None]).sum(1) / mask.sum(1, keepdim=True).clamp(min=1)


def states(x, mask):
    return x


HEADS_THAT_HIDE_PADDING = {
    "mean": mean,
    "maximum": lambda x, mask: x.masked_fill(~mask[..., None], -9).amax(1),
    "matmul": lambda x, mask: mask[:, None].float() @ x,
    "first": lambda x, mask: x[:, 0].tanh(),
    "third and mean": lambda x, mask: x[:, 2] + mean(x, mask),
    "last and mean": lambda x, mask: x[:, -1] + mean(x, mask),
    "by count": lambda x, mask: x[torch.arange(len(x)), mask.sum(1) - 1],
    "another mask": lambda x, mask: mean(x, mask.roll(1, 1)),
    "zeroed": lambda x, mask: torch.where(mask[..., None], x, 0),
}


def batch(*patterns):
    mask = torch.tensor([[c == "x" for c in pattern] for pattern in patterns])
    return torch.randint(WORDS, mask.shape), mask


def batches():
    """Prefixes, holes, padding on the left, nothing at all, and no padding."""
    yield batch("xxxxxxx", "xx.....", "x.x..x.", "...xxxx", ".......")
    yield batch(*["xxxxxxx"] * 5)
    yield batch(*["......."] * 5)


def compiled(model, dynamic=False, **options):
    options["fallback"] = False
    return torch.compile(model, backend="fusewright", dynamic=dynamic, options=options)


def assert_close(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=2e-5)


def skips(model, *args, **options):
    return "skip_padding" in fw.explain(model, *args, **options).rewrites


def assert_skips_and_matches(model, calls, **options):
    calls = list(calls)
    assert skips(model, *calls[0], **options)
    fast = compiled(model, **options)
    for call in calls:
        assert_close(fast(*call), model(*call))


@pytest.mark.parametrize("head", HEADS_THAT_HIDE_PADDING)
def test_heads_that_hide_padding(head):
    assert_skips_and_matches(Encoder(HEADS_THAT_HIDE_PADDING[head]), batches())


@pytest.mark.parametrize(
    "attend", [causal, added(LOWEST), added(-10000.0), added(-2.0), filled, with_slopes]
)
def test_kinds_of_mask(attend):
    assert_skips_and_matches(Encoder(mean, attend), batches())


@pytest.mark.parametrize("head", ["mean", "first", "by count"])
@pytest.mark.parametrize("attend", [fused, filled])
def test_one_program_serves_all_sizes(head, attend):
    long = torch.randint(WORDS, (2, 333)), torch.rand(2, 333) < 0.7
    model = Encoder(HEADS_THAT_HIDE_PADDING[head], attend)
    assert_skips_and_matches(model, [*batches(), long], dynamic=True)


def test_empty_batches_and_sequences():
    rows = fw.Tensor([fw.Dim("B"), 1, fw.Dim("S"), 4], torch.float32)

    def pooled(x: rows, mask: fw.Tensor([fw.Dim("B"), fw.Dim("S")], torch.bool)):
        return (fused(x, x, x, mask)[:, 0] * mask[..., None]).sum(1)

    typed = fw.compile(pooled)
    assert "repeat" in str(next(iter(typed.overloads.values())))
    for sequences, length in (0, 3), (2, 0), (0, 0), (1, 1), (2, 3):
        call = torch.randn(sequences, 1, length, 4), torch.rand(sequences, length) < 0.5
        assert_close(typed(*call), pooled(*call))


def test_a_single_sequence():
    assert_skips_and_matches(Encoder(mean), [batch("x.xx.."), batch("xxxxxx"), batch("......")])


def test_lengths_in_place_of_a_mask():
    model = Encoder(mean)

    def fn(ids, lengths):
        return model(ids, torch.arange(ids.shape[1]) < lengths[:, None])

    assert_skips_and_matches(fn, [(torch.randint(WORDS, (3, 9)), torch.tensor([9, 0, 4]))])


@pytest.mark.parametrize("attend", [fused, added(LOWEST), filled])
def test_padded_rows_are_not_computed(attend):
    """The one liberty: eager spreads a NaN from them."""
    model = Encoder(mean, attend)
    ids, mask = batch("xxx..", "x.x.x")
    ids = torch.where(mask, ids.clamp(min=1), 0)
    expected = model(ids, mask)
    model.embedding.weight[0] = math.nan
    assert_close(compiled(model)(ids, mask), expected)
    assert model(ids, mask).isnan().all()
    assert compiled(model, disable=["skip_padding"])(ids, mask).isnan().all()


def test_indices_are_checked_in_padded_rows():
    fast = compiled(Encoder(mean))
    ids, mask = batch("xxx..", "x....")
    ids[1, 3] = WORDS
    with pytest.raises(IndexError, match=str(WORDS)):
        fast(ids, mask)


@pytest.mark.parametrize(
    ("head", "reason"),
    [
        (states, r'f32[5, 7, 24] shows padded positions; padding="ignore"'),
        (lambda x, mask: x.mean(1), "aten.mean.dim may read padded positions"),
        (lambda x, mask: x * mask[..., None], "shows padded positions"),
    ],
)
def test_explain_says_why_padding_was_kept(head, reason):
    model, call = Encoder(head), next(batches())
    report = fw.explain(model, *call)
    assert "skip_padding" not in report.rewrites
    assert reason in report.remarks[0]
    assert report.remarks[0] in str(report)
    assert_close(compiled(model)(*call), model(*call))


def test_ignored_positions_are_zero():
    model = Encoder(lambda x, mask: (x, x[:, 0].tanh()))
    fast = compiled(model, padding="ignore")
    for ids, mask in batches():
        x, first = model(ids, mask)
        assert_close(fast(ids, mask), (x * mask[..., None], first))


def test_the_mask_of_another_sequence_zeroes_nothing():
    layer = nn.TransformerDecoderLayer(WIDTH, HEADS, 16, batch_first=True).eval()
    _, mask = batch("xxxxxx", "xx....")
    target, memory = torch.randn(2, 6, WIDTH), torch.randn(2, 6, WIDTH)

    def decode(target, memory, mask):
        return layer(target, memory, memory_key_padding_mask=~mask)

    call = target, memory, mask
    assert_close(compiled(decode, padding="ignore")(*call), decode(*call))
    assert "may not be that of" in fw.explain(decode, *call, padding="ignore").remarks[0]


def test_explain_names_a_mask_that_comes_with_is_causal():
    def attend(q, k, v, mask):
        """From PyTorch 2.14 on, only the op itself takes both."""
        op = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu
        bias = torch.where(mask, 0, -math.inf)
        return op(q, k, v, is_causal=True, attn_mask=bias[:, None, None])[0]

    assert "is_causal" in fw.explain(Encoder(mean, attend), *next(batches())).remarks[0]


def test_an_axis_as_long_as_the_sequences_is_not_taken_for_them():
    call = batch("x" * WIDTH, "xx" + "." * (WIDTH - 2))
    assert_skips_and_matches(Encoder(mean), [call], padding="ignore")


def test_gradients_and_verify_keep_padding():
    model, call = Encoder(states), next(batches())
    assert fw.verify(model, *call, padding="ignore").ok
    with torch.enable_grad():
        assert_close(compiled(model, padding="ignore")(*call), model(*call))


def test_an_unknown_choice_lists_the_known_ones():
    with pytest.raises(fw.InvalidInputError, match="'keep', 'ignore'"):
        fw.explain(torch.neg, torch.ones(1), padding="skip")


def test_a_saved_file_skips_padding(tmp_path):
    model, (ids, mask) = Encoder(mean), next(batches())
    expected = model(ids, mask)
    poisoned = copy.deepcopy(model)
    poisoned.embedding = nn.Embedding.from_pretrained(
        F.pad(model.embedding.weight, (0, 0, 0, 1), value=math.nan)
    )
    shapes = {0: torch.export.Dim("batch", min=1), 1: torch.export.Dim("length", min=1)}
    exported = torch.export.export(poisoned, (ids, mask), dynamic_shapes=(shapes, shapes))
    fw.compile(exported).save(tmp_path / "model.fw", targets=["host"])
    is_read = mask | (torch.arange(7) == 0)
    assert_close(fw.load(tmp_path / "model.fw")(ids.where(is_read, WORDS), mask), expected)


SMALL = {"vocab_size": WORDS, "hidden_size": WIDTH, "num_attention_heads": HEADS}
SMALL |= {"num_hidden_layers": 2, "intermediate_size": 40, "pad_token_id": 0, "use_cache": False}


@pytest.mark.parametrize("attention", ["sdpa", "eager"])
@pytest.mark.parametrize("family", ["Bert", "Llama"])
def test_classifiers_of_transformers(family, attention):
    kind = getattr(transformers, f"{family}ForSequenceClassification")
    model = kind(kind.config_class(**SMALL, attn_implementation=attention)).eval()
    calls = [(ids * mask, mask.long()) for ids, mask in batches()]
    assert_skips_and_matches(lambda ids, mask: model(ids, attention_mask=mask).logits, calls)


@pytest.mark.parametrize("family", ["Bert", "Llama"])
def test_ignored_positions_of_transformers(family):
    kind = getattr(transformers, f"{family}Model")
    model, (ids, mask) = kind(kind.config_class(**SMALL)).eval(), batch("xxxxx", "xx...")

    def encode(ids, mask):
        return model(ids, attention_mask=mask)[0]

    actual = compiled(encode, padding="ignore")(ids, mask)
    assert_close(actual, encode(ids, mask) * mask[..., None])


def test_the_examples_of_the_docs_run():
    names = {}
    for example in examples_in("docs/inference.md", "Skipping padding"):
        exec(example, names)
    assert names["report"].remarks
    assert not names["states"][1, 3:].any()
