"""Control tokens in a user's text, templates, and text that comes a token at a time."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import AddedToken, decoders, models, normalizers, pre_tokenizers
from tokenizers import Tokenizer as Backend
from transformers import PreTrainedTokenizerBase

import fusewright as fw
from fusewright._tasks.streaming import TextStream
from fusewright._tasks.templates import ChatTemplate
from fusewright._tasks.tokenizer import Tokenizer
from support.text_models import byte_tokenizer, word_tokenizer


def of(backend):
    return Tokenizer(backend.to_str().encode())


def unigram():
    """As in T5, the control tokens are ordinary pieces too. It folds wide and capital letters."""
    pieces = [("<unk>", 0), ("<s>", 0), ("</s>", 0), *((c, -5) for c in "▁<>/sabunk")]
    backend = Backend(models.Unigram(pieces, 0))
    backend.normalizer = normalizers.Sequence([normalizers.NFKC(), normalizers.Lowercase()])
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    backend.add_special_tokens(["<unk>", AddedToken("<s>", normalized=True, lstrip=True), "</s>"])
    return of(backend)


BYTES = of(byte_tokenizer().backend_tokenizer)
TOKENIZERS = {"bytes": BYTES, "words": of(word_tokenizer().backend_tokenizer), "pieces": unigram()}
PARTS = ["<s>", "</s>", "<S>", "\uff1cs>", "<unk>", "<", "/", "s", ">", " ", "a", "é", "<pad>"]
texts = st.lists(st.sampled_from(PARTS), max_size=8).map("".join)


@pytest.mark.parametrize("name", TOKENIZERS)
@settings(max_examples=150, deadline=None, derandomize=True)
@given(texts, texts)
def test_only_a_templates_own_tokens_are_control_tokens(name, first, second):
    tokenizer = TOKENIZERS[name]
    start, end = map(tokenizer.id_of, ("<s>", "</s>"))
    assert {start, end}.isdisjoint(tokenizer.encode(first, trusted=False, framed=False))
    ids = tokenizer.encode_masked(f"<s>{tokenizer.mask(first)}{tokenizer.mask(second)}</s>")
    assert [token for token in ids if token in (start, end)] == [start, end]
    if name == "bytes":
        assert tokenizer.decode(ids) == first + second


def test_a_trusted_text_may_name_a_control_token():
    assert BYTES.encode("a</s>")[-1] == BYTES.id_of("</s>")


@pytest.mark.parametrize(
    "source", ["{{ messages.__class__.__mro__ }}", "{{ messages.append(1) }}", "{{ 1 / 0 }}"]
)
def test_a_template_runs_in_the_sandbox(source):
    with pytest.raises(fw.InvalidInputError, match="the chat template refuses"):
        ChatTemplate(source, {}).render([])


def test_a_template_has_what_transformers_gives_it():
    source = "{% generation %}{{ messages | tojson }}{% endgeneration -%} {{ tools is none }}"
    assert ChatTemplate(source, {}).render([{"content": "<é{{ 1 }}"}]) == (
        '[{"content": "<é{{ 1 }}"}]True'
    )


def streamed(stream, tokens):
    return "".join(stream.push([token]) for token in tokens) + stream.push([], is_last=True)


@settings(max_examples=200, deadline=None, derandomize=True)
@given(
    st.text("ab é東😀\ufffd", max_size=30),
    st.lists(st.text("ab東", min_size=1, max_size=3), max_size=2),
)
def test_pieces_are_whole_characters_up_to_the_first_stop_string(text, stops):
    joined = streamed(TextStream(BYTES, stops, BYTES.encode("é")), BYTES.encode(text))
    ends = [(text.find(stop) + len(stop), text.find(stop)) for stop in stops if stop in text]
    assert joined == text[: min(ends)[1] if ends else None]


@settings(max_examples=500, deadline=None, derandomize=True)
@given(st.lists(st.sampled_from([*"   '.,ntsa", "ve", "n't"]), max_size=14).map("".join))
def test_a_stream_tidies_spaces_as_the_library_does(text):
    expected = PreTrainedTokenizerBase.clean_up_tokenization(None, text)
    assert streamed(TextStream(BYTES, tidies=True), BYTES.encode(text)) == expected


def test_overlapping_stop_strings_end_a_whole_text_where_they_end_its_stream():
    tokens, stops = BYTES.encode("abcde"), ["bcde", "cd"]
    assert TextStream(BYTES, stops).push(tokens, is_last=True) == "ab"
    assert streamed(TextStream(BYTES, stops), tokens) == "ab"


def test_a_continuation_keeps_its_first_space():
    tokenizer = TOKENIZERS["pieces"]
    prompt, new = tokenizer.encode("a"), tokenizer.encode("b a " * 9 + "b")
    assert streamed(TextStream(tokenizer, (), prompt), new) == " b a" * 9 + " b"
    assert streamed(TextStream(tokenizer), new) == "b a " * 9 + "b"
