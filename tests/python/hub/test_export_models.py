"""`fusewright export` of Hugging Face models."""

import json
import subprocess
import sys

import numpy as np
import pytest
import torch
import transformers
from transformers import AutoConfig, AutoTokenizer, BertTokenizer

import fusewright as fw
from fusewright._hub import check, recipe
from fusewright._hub.tasks import TASKS
from support import tiny_models
from support.command import TARGET, command, error_of, export, result_of, tokenize
from support.hub import relative_error, require

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *"abcdefgh"]
slow = pytest.mark.models


def save(folder, name, **config):
    model, _ = tiny_models.build(name, **config)
    model.save_pretrained(folder)
    return model


def save_bert(folder, task):
    config = AutoConfig.for_model("bert", **tiny_models.TEXT, max_position_embeddings=16)
    model = getattr(transformers, TASKS[task].auto_class).from_config(config).eval()
    model.save_pretrained(folder)
    BertTokenizer({word: i for i, word in enumerate(WORDS)}).save_pretrained(folder)
    return model


@torch.no_grad()
def assert_matches(program, model, inputs, tolerance=1e-5):
    inputs = {name: torch.as_tensor(x) for name, x in inputs.items()}
    expected = model(**inputs)
    for name, actual in program(**inputs).items():
        assert actual.shape == expected[name].shape
        assert relative_error(actual, expected[name]) < tolerance


@pytest.mark.parametrize(
    ("task", "outputs"),
    [
        ("text-classification", {"logits": ("batch", 2)}),
        ("question-answering", {f"{e}_logits": ("batch", "sequence") for e in ("start", "end")}),
        pytest.param("token-classification", {"logits": ("batch", "sequence", 2)}, marks=slow),
        pytest.param("fill-mask", {"logits": ("batch", "sequence", 99)}, marks=slow),
        pytest.param(
            "feature-extraction", {"last_hidden_state": ("batch", "sequence", 32)}, marks=slow
        ),
    ],
)
def test_a_text_model_is_exported_for_its_own_task(tmp_path, task, outputs):
    model = save_bert(tmp_path, task)
    own_tokenizer = (tmp_path / "tokenizer.json").read_bytes()
    path = export(tmp_path, tmp_path / "model.fw")
    assert (tmp_path / "tokenizer.json").read_bytes() == own_tokenizer

    program = fw.load(path)
    assert program.metadata["task"] == task
    assert {port.name: tuple(port.shape) for port in program.outputs} == outputs
    assert result_of("inspect", path)["dimensions"] == [
        {"name": "batch", "min": 1, "max": None},
        {"name": "sequence", "min": 1, "max": 16},
    ]
    pairs = [("a b", "c"), ("d e " * 9, "f g h " * 9)]
    inputs = tokenize(program, path, pairs)
    expected = AutoTokenizer.from_pretrained(tmp_path)(
        pairs, padding=True, truncation=True, max_length=16, return_tensors="np"
    )
    np.testing.assert_equal(inputs, dict(expected))
    assert_matches(program, model, inputs)
    assert_matches(program, model, {name: x[:1, :1] for name, x in inputs.items()})


@pytest.mark.parametrize(
    "pooling", ["cls", *(pytest.param(p, marks=slow) for p in ("max", "lasttoken"))]
)
def test_a_sentence_model_keeps_its_modules(tmp_path, pooling):
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer import modules

    save_bert(tmp_path / "bert", "feature-extraction")
    model = SentenceTransformer(
        modules=[
            modules.Transformer(str(tmp_path / "bert"), max_seq_length=8),
            modules.Pooling(32, pooling),
            modules.Dense(32, 12),
            modules.Normalize(),
        ],
        prompts={"query": "h h "},
        default_prompt_name="query",
        truncate_dim=10,
    )
    model.save(str(tmp_path / "sentences"), create_model_card=False)
    path = export(tmp_path / "sentences", tmp_path / "model.fw")

    program, texts = fw.load(path), ["a", "b c d " * 9]
    inputs = tokenize(program, path, [program.metadata["default_prompt"] + text for text in texts])
    actual = torch.tensor(program(**inputs)["sentence_embedding"])
    torch.testing.assert_close(actual, model.encode(texts, convert_to_tensor=True))


def test_an_image_model_takes_the_size_of_its_preprocessing(tmp_path):
    model = save(tmp_path, "resnet", id2label={0: "cat", 1: "dog"})
    assert "has an image size" in error_of("export", tmp_path, "-o", tmp_path / "model.fw")
    preprocessor = {"size": {"shortest_edge": 40}, "crop_size": {"height": 32, "width": 24}}
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(preprocessor))
    program = fw.load(export(tmp_path, tmp_path / "model.fw"))
    assert json.loads(program.metadata["labels"]) == ["cat", "dog"]
    assert json.loads(program.metadata["preprocessor"]) == preprocessor
    assert_matches(program, model, {"pixel_values": torch.randn(1, 3, 32, 24)})


@torch.no_grad()
def assert_generates(program, model, pieces, tolerance=1e-5):
    tokens = torch.randint(tiny_models.WORDS, (1, sum(pieces)))
    expected, end = model(tokens).logits, 0
    for piece in tokens.split(pieces, dim=1):
        end += piece.shape[1]
        assert relative_error(program(piece)["logits"], expected[:, end - 1]) < tolerance


@pytest.mark.parametrize(
    "name",
    ["mistral", *(pytest.param(n, marks=slow) for n in ("llama", "qwen3", "phi3", "gemma3_text"))],
)
def test_a_language_model_keeps_its_cache_between_calls(tmp_path, name):
    model = save(tmp_path, name)
    path = export(tmp_path, tmp_path / "model.fw", "--max-length", 10)
    program = fw.load(path)
    for pieces in ([10], [1, 1, 6, 1, 1]):
        assert_generates(program, model, pieces)
        with pytest.raises(fw.InvalidInputError, match="do not fit in the cache, which holds 10"):
            program(torch.tensor([[3]]))
        program.reset()

    first, second = torch.tensor([[3] * 6]), torch.tensor([[4] * 4])
    program(first)
    with pytest.raises(fw.InvalidInputError, match="do not fit in the cache"):
        program(first)
    expected = model(torch.cat([first, second], 1)).logits[:, -1]
    assert relative_error(program(second)["logits"], expected) < 1e-5
    assert result_of("bench", path, "--dim", "sequence=6", "--calls", 3)["calls"] == 3


@pytest.mark.parametrize(
    ("format", "beforehand"),
    [
        ("int8", False),
        ("fp8", True),
        pytest.param("fp8", False, marks=slow),
        pytest.param("mxfp8", False, marks=slow),
    ],
)
def test_weights_are_saved_at_8_bits(tmp_path, format, beforehand):
    model = fw.quantize(save(tmp_path, "llama"), format)
    flags = ["--max-length", 8, "--cache", "float32", "--quantize", format]
    if beforehand:
        model.save_pretrained(tmp_path)
        assert "quantized already" in error_of("export", tmp_path, "-o", tmp_path / "m.fw", *flags)
        del flags[4:]
    path = export(tmp_path, tmp_path / "m.fw", *flags)
    weights = result_of("inspect", path)["weights"]
    head = sum(weight["bytes"] for weight in weights if "lm_head" in weight["name"])
    assert 1 < head / model.lm_head.weight.numel() < 1.2
    assert_generates(fw.load(path), model, [3, 1])


def test_only_an_earlier_export_is_replaced_and_only_by_a_sound_one(tmp_path, monkeypatch):
    save_bert(tmp_path / "bert", "token-classification")
    path, tokenizer = tmp_path / "model.fw", tmp_path / "model.tokenizer.json"
    arguments = "export", tmp_path / "bert", "-o", path, "--target", TARGET
    tokenizer.write_text("mine")
    assert f"would replace {tokenizer}" in error_of(*arguments)
    assert tokenizer.read_text() == "mine"

    tokenizer.unlink()
    status, output, progress = command(*arguments)
    assert (status, f"wrote {tokenizer}" in output) == (0, True)
    steps = [line.partition(":")[0] for line in progress.splitlines()]
    assert steps == ["loading", "tracing", "compiling", "checking"]

    def contents():
        return {file.name: file.is_file() and file.read_bytes() for file in tmp_path.iterdir()}

    def trace_and_then_drift(self, trace=recipe.Recipe.trace):
        exported = trace(self)
        self.module.model.classifier = torch.nn.Linear(32, 2)
        return exported

    before = contents()
    monkeypatch.setattr(recipe.Recipe, "trace", trace_and_then_drift)
    status, _, errors = command(*arguments, "--max-length", 3)
    assert (status, "logits differs from PyTorch's" in errors) == (1, True)
    assert contents() == before


@pytest.mark.parametrize(
    ("name", "flags", "cause"),
    [
        ("bart", [], "it has no tokenizer"),
        ("clip", ["--task", "feature-extraction"], "a CLIPModel has two parts"),
        ("wav2vec2", ["--task", "feature-extraction"], "it takes input_values"),
        ("mpnet", ["--task", "text-classification"], "not trained for text-classification"),
        ("vit", ["--task", "fill-mask"], "transformers has no vit model for fill-mask"),
        ("vit", ["--max-length", 8], "--max-length is for models that read text"),
        ("gpt2", ["--max-length", 1025], "it has only 1024 positions"),
    ],
)
def test_what_cannot_be_exported_is_named(tmp_path, name, flags, cause):
    save(tmp_path, name)
    assert cause in error_of("export", tmp_path, "-o", tmp_path / "model.fw", *flags)


def test_a_broken_folder_is_named(tmp_path):
    arguments = "export", tmp_path, "-o", tmp_path / "model.fw"
    assert f"{tmp_path}: the folder has no config.json" in error_of(*arguments)
    assert "there is no such folder" in error_of("export", tmp_path / "absent", *arguments[2:])
    save(tmp_path, "gpt2")
    (tmp_path / "model.safetensors").write_bytes(b"")
    assert "header" in error_of(*arguments)
    (tmp_path / "config.json").write_text("{")
    assert "not a valid JSON" in error_of(*arguments)


@slow
def test_the_libraries_stay_silent(tmp_path):
    save(tmp_path, "mpnet")
    arguments = "export", tmp_path, "-o", tmp_path / "m.fw", "--task", "fill-mask"
    result = subprocess.run([sys.executable, "-m", "fusewright", *arguments], capture_output=True)
    assert (result.returncode, result.stdout, len(result.stderr.splitlines())) == (1, b"", 1)


@slow
@pytest.mark.parametrize("name", ["xlm-roberta", "mpnet", "modernbert", "deberta-v2", "distilbert"])
def test_other_encoders_match_eager(tmp_path, name):
    model = save(tmp_path, name)
    program = fw.load(export(tmp_path, tmp_path / "model.fw", "--max-length", 20))
    for shape in [(1, 2), (4, 20)]:
        assert_matches(program, model, tiny_models.text(*shape))


@pytest.mark.parametrize(
    ("part", "rounding", "errors", "is_accepted"),
    [
        ("experts", 0.01, [0, 0.3, 0, 0.2], True),
        ("experts", 0.01, [0.02, 0.3, 0, 0.2], False),
        ("experts", 0.01, [0, 0.6, 0, 0], False),
        ("experts", 0.01, [0, float("nan"), 0, 0], False),
        ("experts", 0, [0, 0.3, 0, 0], False),
        ("mlp", 0.01, [0, 0.3, 0, 0], False),
    ],
)
def test_only_a_few_trials_of_a_rounded_mixture_may_take_another_route(
    part, rounding, errors, is_accepted
):
    one, model = torch.ones(1), torch.nn.ModuleDict({part: torch.nn.Identity()})
    trials = [recipe.Trial({"logits": one + x}, lambda: {"logits": one}) for x in errors]
    reference = recipe.Reference("PyTorch", trials, rounding=rounding)
    planned = recipe.Recipe(model, recipe.Inputs({}, {}), reference, {})
    if is_accepted:
        assert check.compare(dict, planned, "highest") == pytest.approx(max(errors))
    else:
        with pytest.raises(fw.UnsupportedError, match="logits differs from PyTorch's"):
            check.compare(dict, planned, "highest")


@pytest.mark.parametrize(("value", "allowed"), [(0.5, 0.25), (0.25, 0)])
def test_the_check_allows_more_only_where_a_tie_between_codes_matters(value, allowed):
    layer, x = torch.nn.Linear(256, 256, bias=False), torch.full((4, 256), value)
    torch.nn.init.eye_(layer.weight)
    model = fw.quantize(layer, "int8", activations=True, granularity="channel")
    x[:, 0] = 127
    trial = recipe.Trial({}, lambda: {"codes": model(x)[:, 1:] + 1})
    planned = recipe.Recipe(model, recipe.Inputs({}, {}), recipe.Reference("PyTorch", [trial]), {})
    assert check.with_own_spread(planned).reference.rounding == pytest.approx(allowed, abs=1e-5)


@slow
@pytest.mark.parametrize("name", ["opt", "gpt_neox", "bloom", "mixtral", "gemma2"])
def test_other_decoders_match_eager(tmp_path, name):
    config = AutoConfig.for_model(name, **tiny_models.DECODER)
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    model.save_pretrained(tmp_path)
    program = fw.load(export(tmp_path, tmp_path / "model.fw", "--max-length", 8))
    assert_generates(program, model, [1, 5, 1, 1])


@slow
@pytest.mark.parametrize(
    ("name", "task"),
    [
        ("cross-encoder/ms-marco-MiniLM-L6-v2", "text-classification"),
        ("distilbert/distilbert-base-uncased", "fill-mask"),
        ("google/vit-base-patch16-224", "image-classification"),
        ("facebook/dinov2-small", "feature-extraction"),
    ],
)
def test_a_real_model_matches_eager(tmp_path, name, task):
    require(name)
    path = export(name, tmp_path / "model.fw")
    program = fw.load(path)
    assert (program.metadata["model"], program.metadata["task"]) == (name, task)
    if "tokenizer" in program.metadata:
        inputs = tokenize(program, path, [("Who wrote it?", "Nobody knows."), ("Why?", "So.")])
    else:
        inputs = {"pixel_values": torch.randn(2, 3, 224, 224)}
    model = getattr(transformers, TASKS[task].auto_class).from_pretrained(name)
    assert_matches(program, model, inputs, tolerance=1e-4)


@slow
def test_a_real_llama_matches_eager(tmp_path):
    name = "HuggingFaceTB/SmolLM2-135M"
    require(name)
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    assert_generates(fw.load(export(name, tmp_path / "m.fw")), model, [20, 1, 1], tolerance=1e-4)
