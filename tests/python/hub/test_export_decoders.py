"""Language models whose state is more than keys and values, is shared, or changes as a whole."""

import pytest
import torch

import fusewright as fw
from support.command import export
from support.hub import relative_error
from support.text_models import build, save

slow = pytest.mark.models
MIXED = {"num_hidden_layers": 2, "head_dim": 8}
DELTA_RULE = MIXED | {
    "layer_types": ["linear_attention", "full_attention"],
    "linear_key_head_dim": 8,
    "linear_value_head_dim": 8,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
}
MAMBA_2 = {"mamba_n_heads": 8, "mamba_d_head": 8, "mamba_d_state": 8, "mamba_chunk_size": 4}
# The recurrent models whose code can go on from a state with several tokens.
RESUMING = ("qwen3_5_text", "rwkv", "mamba2", "falcon_h1", "bamba")
LONG_ROPE = {
    "rope_type": "longrope",
    "short_factor": [1.0] * 4,
    "long_factor": [2.0, 3.0, 5.0, 9.0],
}
SHARING = {
    "num_hidden_layers": 4,
    "head_dim": 8,
    "num_kv_shared_layers": 2,
    "layer_types": ["sliding_attention", "full_attention"] * 2,
    "sliding_window": 6,
    "vocab_size_per_layer_input": 99,
    "hidden_size_per_layer_input": 8,
}


@pytest.mark.parametrize(
    ("name", "config"),
    [
        ("qwen3_5_text", DELTA_RULE),
        ("rwkv", {"num_hidden_layers": 2, "attention_hidden_size": 32, "rescale_every": 1}),
        ("recurrent_gemma", {"num_hidden_layers": 3, "lru_width": 32, "attention_window_size": 6}),
        ("gemma4_text", SHARING | {"global_head_dim": 8}),
        *(
            pytest.param(*case, marks=slow)
            for case in [
                ("lfm2", MIXED | {"layer_types": ["conv", "full_attention"]}),
                ("mamba", {"state_size": 4}),
                ("falcon_mamba", {"state_size": 4}),
                ("mamba2", {"num_heads": 8, "head_dim": 8, "n_groups": 1, "state_size": 4}),
                ("falcon_h1", MIXED | MAMBA_2 | {"mamba_d_ssm": 64}),
                ("bamba", MIXED | MAMBA_2 | {"attn_layer_indices": [1]}),
                (
                    "jamba",
                    MIXED | {"attn_layer_period": 2, "attn_layer_offset": 1, "num_experts": 2},
                ),
                (
                    "gemma3n_text",
                    SHARING | {"activation_sparsity_pattern": [0.0] * 4, "laurel_rank": 4},
                ),
            ]
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@torch.no_grad()
def test_pieces_and_greedy_text_are_the_librarys(tmp_path, name, config):
    model = build(name, "AutoModelForCausalLM", **config)
    save(tmp_path, model)
    pipeline = fw.pipeline(export(tmp_path, tmp_path / "m.fw", "--max-length", 24))
    program, tokens, end = pipeline.program, torch.randint(3, 13, (1, 24)), 0
    expected = model(tokens, use_cache=False).logits
    assert ("no_slots" in program.metadata) != ("num_kv_shared_layers" in config)
    assert ("piece" in program.entries) == (name in RESUMING)
    for piece in tokens.split([1, 4, 1, 18], dim=1):
        for wrong in torch.cat([piece, torch.tensor([[999]])], 1), tokens.repeat(1, 2):
            with pytest.raises(fw.InvalidInputError):
                program(wrong)
        end += piece.shape[1]
        assert relative_error(program(piece)["logits"], expected[:, end - 1]) < 1e-4

    for prompt in [5, 6, 7], [8]:
        pipeline.finish([generation := pipeline.plan(prompt, 8)])
        greedy = model.generate(torch.tensor([prompt]), max_new_tokens=8, do_sample=False)
        assert prompt + generation.tokens == greedy[0].tolist()


@torch.no_grad()
def test_each_slot_switches_its_rope_at_its_own_length(tmp_path):
    rope = {"rope_parameters": LONG_ROPE, "original_max_position_embeddings": 16}
    model = build("phi3", "AutoModelForCausalLM", num_hidden_layers=2, **rope)
    save(tmp_path, model)
    decoder = fw.load(export(tmp_path, tmp_path / "m.fw")).decoder()
    texts = torch.randint(3, 13, (3, 24))
    for ends in (15, 3, 17), (16, 4, 18), (17, 5, 19), (18, 24, 20):
        new = {slot: texts[slot, decoder.length(slot) : end] for slot, end in enumerate(ends)}
        with pytest.raises(fw.InvalidInputError):
            decoder.advance(new | {3: [999]})
        for slot, logits in decoder.advance(new).items():
            expected = model(texts[None, slot, : ends[slot]], use_cache=False).logits[:, -1]
            assert relative_error(torch.tensor(logits), expected) < 1e-4
    with pytest.raises(fw.InvalidInputError, match="its rope has switched"):
        decoder.rewind(0, 16)

    text = [5, 6, 7] * 4
    guessed = list(decoder.generate(text, 10, slot=4, guesses=6))
    for token in guessed:
        assert token == model(torch.tensor([text]), use_cache=False).logits[0, -1].argmax()
        text.append(token)
