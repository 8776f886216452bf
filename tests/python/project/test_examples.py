"""examples/c, built against the installed runtime alone, on models that the command exports."""

import os
import shlex
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import fusewright as fw
from support import tiny_models
from support.command import export, result_of, tokenize
from support.harness import examples_in
from support.hub import require

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
WARNINGS = "-Wall -Wextra -Wpedantic -Werror"
TEXTS = [
    "A compiler is a program that",
    "Hi",
    "It's 3.14159, isn't it?  They'll say \"naïve café\" \\ 日本語\n\n\tand unbelievably so. ",
]


def run(*command, **how):
    result = subprocess.run(list(map(str, command)), capture_output=True, **how)
    assert result.returncode == 0, (result.stdout + result.stderr).decode()
    return result.stdout.decode(errors="replace")


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    """A copy, from which nothing else in the repository can be reached."""
    folder = tmp_path_factory.mktemp("examples") / "c"
    return shutil.copytree(Path(__file__).parents[3] / "examples" / "c", folder)


@pytest.fixture(scope="module")
def built(sources):
    """By CMake: embed with the shared runtime, and generate with the static one."""
    build, package = sources / "build", result_of("config")["cmake_dir"]
    settings = f"-Dfusewright_DIR={package}", f"-DCMAKE_C_FLAGS={WARNINGS}"
    run("cmake", "-S", sources, "-B", build, *settings)
    run("cmake", "--build", build)
    return build


@pytest.fixture(scope="module")
def minilm(tmp_path_factory):
    from sentence_transformers import SentenceTransformer

    require(MINILM)
    path = export(MINILM, tmp_path_factory.mktemp("minilm") / "minilm.fw")
    return path, SentenceTransformer(MINILM, device="cpu")


def test_minilm_embeds_raw_text_as_encode_does(minilm, monkeypatch):
    path, model = minilm
    program = fw.load(path)
    for texts in (TEXTS, [""], ["far too long " * 200, "short"]):
        actual = program(**tokenize(program, path, texts))["sentence_embedding"]
        torch.testing.assert_close(actual, model.encode(texts))

    monkeypatch.chdir(path.parent)
    [example], names = examples_in("docs/command.md", ""), {}
    exec(example, names)
    expected = model.encode(["One file.", "It runs without PyTorch."])
    torch.testing.assert_close(names["result"], expected)


def assert_embeds(embed, minilm, *flags):
    path, model = minilm
    batches = [TEXTS[:1], TEXTS, ["word " * 300], TEXTS[1:2] * 9]
    arguments = [
        ", ".join(" ".join(map(str, row)) for row in model.tokenizer(b, truncation=True).input_ids)
        for b in batches
    ]
    actual = np.loadtxt(run(embed, *flags, path, *arguments).splitlines(), np.float32)
    torch.testing.assert_close(actual, np.concatenate([model.encode(b) for b in batches]))


def test_embed_gives_eagers_results_at_several_shapes(built, minilm):
    assert_embeds(built / "embed", minilm)


@pytest.mark.parametrize("way", ["pkg-config", "pkg-config --static", "config"])
def test_embed_builds_without_cmake(sources, minilm, tmp_path, way):
    config = result_of("config")
    flags = f"{config['cflags']} {config['libs']}"
    if way != "config":
        environment = os.environ | {"PKG_CONFIG_PATH": config["pkg_config_dir"]}
        flags = run(*way.split(), "--cflags", "--libs", "fusewright", env=environment)
        flags += " -static" if "--static" in way else f" -Wl,-rpath,{config['lib_dir']}"
    embed = tmp_path / "embed"
    run("cc", "-std=c11", *WARNINGS.split(), sources / "embed.c", "-o", embed, *shlex.split(flags))
    assert_embeds(embed, minilm, "--no-weight-check")


def test_embed_shows_the_runtimes_errors(built, minilm):
    for arguments, cause in [([minilm[0], "101 99999"], "99999"), ([__file__, "101"], __file__)]:
        result = subprocess.run([built / "embed", *arguments], capture_output=True, text=True)
        assert (result.returncode, result.stdout) == (1, "")
        assert cause in result.stderr


def assert_generates(built, source, folder, *flags):
    path = export(source, folder / "gpt2.fw", *flags)
    model = AutoModelForCausalLM.from_pretrained(source)
    tokenizer = AutoTokenizer.from_pretrained(source)
    command = built / "generate", path, folder / "gpt2.tokenizer.json"
    for prompt in TEXTS:
        inputs = tokenizer(prompt, return_tensors="pt")
        [tokens] = model.generate(**inputs, max_new_tokens=16, do_sample=False)
        assert (
            run(*command, prompt, 16) == tokenizer.decode(tokens, skip_special_tokens=True) + "\n"
        )
    return command


def test_generate_gives_transformers_greedy_text(built, tmp_path):
    """A tiny model with GPT-2's vocabulary. Its random weights make every token count."""
    require("distilbert/distilgpt2")
    tokenizer = AutoTokenizer.from_pretrained("distilbert/distilgpt2")
    ends = dict.fromkeys(["eos_token_id", "pad_token_id"], tokenizer.eos_token_id)
    model, _ = tiny_models.build("gpt2", vocab_size=len(tokenizer), **ends)
    for part in (model, tokenizer):
        part.save_pretrained(tmp_path / "tiny")
    command = assert_generates(built, tmp_path / "tiny", tmp_path, "--max-length", 64)

    result = subprocess.run([*command, "Hi", "100"], capture_output=True)
    assert (result.returncode, b"do not fit in the cache" in result.stderr) == (1, True)


@pytest.mark.models
def test_generate_gives_gpt2s_greedy_text(built, tmp_path):
    require("openai-community/gpt2")
    assert_generates(built, "openai-community/gpt2", tmp_path)
