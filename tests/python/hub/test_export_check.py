"""What `fusewright export` checks against the libraries' own answers, and what it refuses."""

import json

import pytest
import torch
import transformers
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from torch import nn

import fusewright as fw
from fusewright import _native
from fusewright._hub import lengths, recipe
from support import tiny_models
from support.command import LFS_POINTER, TARGET, command, error_of, export, result_of, tokenize
from support.hub import relative_error, require
from support.text_models import build, embedder, reranker, save

TEXTS = ["a", "h g f", "b c d e " * 9]


def edit_config(folder, edit):
    config = json.loads((folder / "config.json").read_text())
    edit(config)
    (folder / "config.json").write_text(json.dumps(config))


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "model"


def refusal(folder, *flags):
    """The error. An earlier file must be as it was, with nothing new beside it."""
    outputs = folder.with_name("outputs")
    outputs.mkdir(exist_ok=True)
    (outputs / "m.fw").write_text("earlier")
    status, _, errors = command(
        "export", folder, "-o", outputs / "m.fw", "--target", TARGET, *flags
    )
    assert status == 1
    assert {file.name: file.read_text() for file in outputs.iterdir()} == {"m.fw": "earlier"}
    return errors.splitlines()[-1]


def results_for(folder, texts):
    path = export(folder, folder.with_suffix(".fw"))
    program = fw.load(path)
    [result] = program(**tokenize(program, path, texts)).values()
    return torch.tensor(result)


def test_an_empty_tokenizer_counts_as_none(folder):
    build("llama", "AutoModelForCausalLM").save_pretrained(folder)
    transformers.GPT2Tokenizer().save_pretrained(folder)
    program = fw.load(export(folder, folder / "model.fw"))
    assert "tokenizer" not in program.metadata


def test_a_tokenizer_that_its_file_cannot_hold_is_refused(folder):
    save(folder, build("bert"), split_special_tokens=True)
    assert "does more than a tokenizer.json can hold" in refusal(folder)


@pytest.mark.parametrize(
    "make", [embedder, reranker, lambda folder: save(folder, build("bert"))], ids=range(3)
)
def test_missing_weights_are_not_made_up(folder, make):
    make(folder)
    edit_config(folder, lambda config: config.update(num_hidden_layers=2))
    assert "encoder.layer.1" in refusal(folder).partition("it has no ")[2]


@pytest.mark.parametrize("format", ["int8", "fp8"])
def test_codes_are_not_read_as_floats(folder, format):
    model = embedder(folder, modules.Dense(32, 8))
    fw.quantize(model.transformers_model, format)
    model.save(str(folder), create_model_card=False)
    if format == "int8":
        expected = model.encode(TEXTS, convert_to_tensor=True)
        assert relative_error(results_for(folder, TEXTS), expected) < 1e-5

    edit_config(folder, lambda config: config.pop("quantization_config"))
    assert "codes, but no quantization_config" in refusal(folder)
    (folder / "modules.json").unlink()
    assert "codes, but no quantization_config" in refusal(folder)

    fw.quantize(model[2], format)
    model.save(str(folder), create_model_card=False)
    assert "linear.weight of" in refusal(folder)


@pytest.mark.parametrize(
    ("name", "config", "limit"),
    [
        ("bert", {}, 24),
        ("roberta", {"pad_token_id": 1}, 22),
        ("xlm-roberta", {"pad_token_id": 0}, 23),
        ("mpnet", {}, 22),
        ("mpnet", {"max_position_embeddings": 100}, 98),
        ("opt", {"ffn_dim": 48, "word_embed_proj_dim": 32}, 24),
        ("llama", {}, 24),
        ("bloom", {"max_position_embeddings": None}, None),
    ],
)
def test_the_limit_is_the_most_tokens_that_a_model_takes(name, config, limit):
    assert lengths.choose(build(name, **config), None, None) == limit


@torch.no_grad()
def test_a_model_whose_positions_start_at_2_takes_as_many_tokens_as_it_says(folder):
    model = build("roberta", pad_token_id=1)
    model.save_pretrained(folder)
    assert "it has only 22 positions" in refusal(folder, "--max-length", 23)
    report = result_of("export", folder, "-o", folder / "m.fw", "--target", TARGET)
    program, ids = fw.load(folder / "m.fw"), torch.full((1, 22), 5)
    assert (program.metadata["max_length"], report["checked_length"]) == ("22", 22)
    actual = program(ids, torch.ones_like(ids))["last_hidden_state"]
    assert relative_error(actual, model(ids).last_hidden_state) < 1e-5


YARN = {"rope_type": "yarn", "factor": 8.0, "original_max_position_embeddings": 1024}


def test_a_long_context_is_checked_on_fewer_tokens():
    with torch.device("meta"):
        small, large = build("llama"), build("llama", hidden_size=4096, num_hidden_layers=32)
    assert [lengths.affordable(small, n) for n in (3, 8192, 2**20)] == [3, 8192, 8192]
    assert lengths.affordable(large, 2**20) == 512


@pytest.mark.parametrize(
    ("name", "config", "length"),
    [
        ("llama", {}, 512),
        ("mistral", {"sliding_window": 4096}, 512),
        ("mistral", {"sliding_window": 600}, 1200),
        ("llama", {"rope_parameters": YARN}, 2048),
    ],
)
def test_a_check_crosses_the_lengths_that_the_config_names(name, config, length):
    with torch.device("meta"):
        model = build(name, **config, max_position_embeddings=8192)
    assert lengths.revealing(model, 2048) == length


@torch.no_grad()
def test_a_cache_ends_where_a_dynamic_rope_changes(folder):
    rope, capacity = {"rope_type": "dynamic", "factor": 2.0}, 24
    model = build("llama", "AutoModelForCausalLM", rope_parameters=rope)
    save(folder, model)
    assert f"{capacity} " in refusal(folder, "--max-length", capacity + 1)
    program = fw.load(export(folder, folder / "m.fw"))
    ids = torch.randint(3, tiny_models.WORDS, (1, capacity))
    program(ids[:, :-1])
    assert relative_error(program(ids[:, -1:])["logits"], model(ids).logits[:, -1]) < 1e-5
    with pytest.raises(fw.InvalidInputError, match=f"which holds {capacity}"):
        program(ids[:, :1])


def test_a_difference_at_the_last_position_is_found_for_another_cpu_too(folder, monkeypatch):
    def trace_and_then_drift(self, trace=recipe.Recipe.trace):
        exported, table = trace(self), self.module.model.embeddings.position_embeddings
        table.weight = nn.Parameter(torch.cat([table.weight[:-1], table.weight[:1]]))
        return exported

    monkeypatch.setattr(recipe.Recipe, "trace", trace_and_then_drift)
    other = next(name for name in _native.target_names()[::-1] if not _native.runs_on_host(name))
    arguments = "export", save(folder, build("bert")), "-o", folder / "m.fw", "--target", other
    status, _, errors = command(*arguments)
    assert (status, "shape [1, 24], last_hidden_state differs" in errors) == (1, True)
    assert not (folder / "m.fw").exists()


@torch.no_grad()
def test_an_image_model_takes_what_its_processor_makes(folder):
    model, _ = tiny_models.build("resnet")
    model.save_pretrained(folder)
    # This processor has a size of its own, and does not read the crop_size.
    settings = {"size": {"shortest_edge": 40}, "crop_size": {"height": 32, "width": 32}}
    settings["image_processor_type"] = "ConvNextImageProcessor"
    (folder / "preprocessor_config.json").write_text(json.dumps(settings))
    [port] = fw.load(export(folder, folder / "m.fw")).inputs
    assert port.shape == ("batch", 3, 40, 40)


@pytest.mark.parametrize("alias", ["itself", "symlink_to", "hardlink_to"])
def test_no_output_replaces_a_file_of_the_model(folder, alias):
    embedder(folder, modules.Dense(32, 8))
    for name in "model.safetensors", "config.json", "tokenizer.json", "2_Dense/model.safetensors":
        victim = output = folder / name
        before = victim.read_bytes()
        if alias != "itself":
            output = folder.with_name("link.fw")
            output.unlink(missing_ok=True)
            getattr(output, alias)(victim)
        assert "both a file of the model and the output" in error_of("export", folder, "-o", output)
        assert victim.read_bytes() == before


@pytest.mark.parametrize("is_embedder", [False, True])
def test_a_pickle_or_a_pointer_in_a_folder_is_named(folder, is_embedder):
    embedder(folder) if is_embedder else save(folder, build("bert"))
    for file in map(folder.joinpath, ["model.safetensors", "tokenizer.json", "config.json"]):
        content = file.read_bytes()
        file.write_text(LFS_POINTER)
        assert f"{file.name} is a Git LFS pointer" in refusal(folder)
        file.write_bytes(content)
    torch.save({}, folder / "model.safetensors")
    assert "model.safetensors was written by torch.save" in refusal(folder)
    (folder / "model.safetensors").unlink()
    (folder / "pytorch_model.bin").write_text(LFS_POINTER)
    assert "pytorch_model.bin is a Git LFS pointer" in refusal(folder)


@pytest.mark.models
def test_a_real_embedder_whose_positions_start_at_2_matches_encode(tmp_path):
    name = "sentence-transformers/all-mpnet-base-v2"
    require(name)
    path, texts = export(name, tmp_path / "m.fw"), ["Hi", "far too long " * 200]
    program = fw.load(path)
    actual = program(**tokenize(program, path, texts))["sentence_embedding"]
    torch.testing.assert_close(actual, SentenceTransformer(name, device="cpu").encode(texts))
