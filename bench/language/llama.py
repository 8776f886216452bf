"""llama.cpp, built for this CPU by `make bench-language`, through its C API."""

import ctypes
import functools
import logging
import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

BUILD = Path(__file__).parents[2] / "build" / "llama"
SOURCE = BUILD / "source"
LONGEST_CALL = 512  # its default for a micro-batch


@functools.cache
def _api() -> Any:
    if not (BUILD / "installed").exists():
        raise SystemExit("llama.cpp is not built: run `make bench-language`")
    os.environ["LLAMA_CPP_LIB_PATH"] = str(BUILD / "cmake" / "bin")
    sys.path.append(str(SOURCE))
    import llama_cpp

    logging.getLogger("llama-cpp-python").setLevel(logging.CRITICAL + 1)
    llama_cpp.llama_backend_init()
    return llama_cpp


def convert(checkpoint: Path, output: Path) -> None:
    """To GGUF in bfloat16, by llama.cpp's own script."""
    script = SOURCE / "vendor" / "llama.cpp" / "convert_hf_to_gguf.py"
    command = [sys.executable, script, checkpoint, "--outtype", "bf16", "--outfile", output]
    environment = os.environ | {"PYTHONPATH": str(SOURCE)}
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    if result.returncode:
        raise SystemExit(result.stderr)


def quantize(source: Path, kind: str, output: Path) -> None:
    """As `llama-quantize` does, with no importance matrix."""
    api = _api()
    options = api.llama_model_quantize_default_params()
    options.ftype = getattr(api, f"LLAMA_FTYPE_MOSTLY_{kind}")
    if api.llama_model_quantize(bytes(source), bytes(output), ctypes.byref(options)):
        raise SystemExit(f"llama.cpp could not quantize {source} to {kind}")


@functools.cache
def _model(path: Path) -> Any:
    """Decoders share it, until the process ends."""
    api = _api()
    if not (model := api.llama_model_load_from_file(bytes(path), api.llama_model_default_params())):
        raise SystemExit(f"llama.cpp could not load {path}")
    return model


class Decoder:
    """The calls of our own decoder. Weights are repacked for the CPU, and the cache is float16."""

    def __init__(
        self, path: Path, threads: int, slots: int, capacity: int, flash_attention: bool
    ) -> None:
        self._api = api = _api()
        options = api.llama_context_default_params()
        options.n_ctx, options.n_seq_max = slots * capacity, slots
        options.n_threads = options.n_threads_batch = threads
        options.flash_attn_type = int(flash_attention)
        self._context = api.llama_init_from_model(_model(path), options)
        self._memory = api.llama_get_memory(self._context)
        self._batch = api.llama_batch_init(LONGEST_CALL, 0, 1)
        self._vocabulary = api.llama_vocab_n_tokens(api.llama_model_get_vocab(_model(path)))

    def close(self) -> None:
        self._api.llama_batch_free(self._batch)
        self._api.llama_free(self._context)

    def length(self, slot: int) -> int:
        return self._api.llama_memory_seq_pos_max(self._memory, slot) + 1

    def rewind(self, slot: int, length: int) -> None:
        self._api.llama_memory_seq_rm(self._memory, slot, length, -1)

    def advance(
        self, tokens: Mapping[int, Sequence[int]], every: bool = False
    ) -> dict[int, np.ndarray]:
        batch, count, wanted = self._batch, 0, {}
        assert sum(map(len, tokens.values())) <= LONGEST_CALL
        ids, positions, sizes = batch.token, batch.pos, batch.n_seq_id
        slots, outputs = batch.seq_id, batch.logits
        for slot, new in tokens.items():
            end = count + len(new)
            wanted[slot] = range(count if every else end - 1, end)
            for i, (position, token) in enumerate(enumerate(new, self.length(slot)), count):
                ids[i], positions[i], sizes[i], slots[i][0] = token, position, 1, slot
                outputs[i] = i in wanted[slot]
            count = end
        batch.n_tokens = count
        if status := self._api.llama_decode(self._context, batch):
            raise SystemExit(f"llama_decode failed with {status}")
        return {slot: np.stack([*map(self._logits, rows)]) for slot, rows in wanted.items()}

    def _logits(self, row: int) -> np.ndarray:
        start = self._api.llama_get_logits_ith(self._context, row)
        return np.frombuffer(ctypes.string_at(start, 4 * self._vocabulary), np.float32)

    def save(self, slot: int, path: Path) -> None:
        if not self._api.llama_state_seq_save_file(self._context, bytes(path), slot, None, 0):
            raise SystemExit(f"llama.cpp could not write {path}")

    def restore(self, slot: int, path: Path) -> None:
        room, count = (ctypes.c_int32 * 1)(), ctypes.byref(ctypes.c_size_t())
        if not self._api.llama_state_seq_load_file(
            self._context, bytes(path), slot, room, 1, count
        ):
            raise SystemExit(f"llama.cpp could not read {path}")
