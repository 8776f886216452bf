"""Rank sentences against a query with MiniLM, in eager PyTorch and through fusewright."""

import statistics
import time
import zlib
from collections.abc import Callable, Mapping

import torch
import torch.nn.functional as F
import transformers
from huggingface_hub import get_hf_file_metadata, hf_hub_url, try_to_load_from_cache

import fusewright as fw

NAME = "sentence-transformers/all-MiniLM-L6-v2"
QUERY = "How do I make my neural network run faster?"
SENTENCES = [
    "The soup needs more salt.",
    "Compiling a model fuses its operations and speeds up inference.",
    "Trains to the coast leave every hour.",
    "Deep learning needs a lot of computing power.",
    "She ran the marathon in under three hours.",
]

Batch = Mapping[str, torch.Tensor]
Tokenizer = Callable[[list[str]], Batch]


def pretrained() -> tuple[torch.nn.Module, Tokenizer]:
    cached = isinstance(try_to_load_from_cache(NAME, "model.safetensors"), str)
    if not cached:
        # One quick try: without a hub, from_pretrained would retry for minutes.
        get_hf_file_metadata(hf_hub_url(NAME, "config.json"), timeout=15)
    model = transformers.AutoModel.from_pretrained(NAME, local_files_only=cached)
    tokenizer = transformers.AutoTokenizer.from_pretrained(NAME, local_files_only=cached)
    return model, lambda texts: tokenizer(texts, padding=True, return_tensors="pt")


def stand_in() -> tuple[torch.nn.Module, Tokenizer]:
    config = transformers.BertConfig(
        hidden_size=384, num_hidden_layers=6, num_attention_heads=12, intermediate_size=1536
    )

    def word_id(word: str) -> int:
        return 1 + zlib.crc32(word.encode()) % (config.vocab_size - 1)

    def tokenize(texts: list[str]) -> Batch:
        rows = [torch.tensor([word_id(word) for word in text.split()]) for text in texts]
        ids = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True)
        return {"input_ids": ids, "attention_mask": (ids != 0).long()}

    torch.manual_seed(0)
    return transformers.BertModel(config), tokenize


def load() -> tuple[torch.nn.Module, Tokenizer]:
    try:
        return pretrained()
    except Exception as error:  # each release of the hub's client has its own
        print(f"No model hub is in reach ({type(error).__name__}).")
        print("Using a random model of the same shape: the times hold, the ranking does not.\n")
        return stand_in()


def embed(model: Callable, batch: Batch) -> torch.Tensor:
    tokens = model(**batch).last_hidden_state
    return F.normalize((tokens * batch["attention_mask"][..., None]).sum(1))


def seconds(model: Callable, batch: Batch) -> float:
    start = time.perf_counter()
    model(**batch)
    return time.perf_counter() - start


def latencies(models: list[Callable], batch: Batch) -> list[float]:
    """Each model's median. Runs are interleaved, so that noise affects all models alike."""
    times: list[list[float]] = [[] for _ in models]
    for _ in range(5):
        for model, own in zip(models, times, strict=True):
            own += [seconds(model, batch) for _ in range(10)]
    return [statistics.median(own) for own in times]


@torch.inference_mode()
def main() -> None:
    transformers.logging.disable_progress_bar()
    model, tokenize = load()
    model.eval()
    batch = tokenize([QUERY, *SENTENCES])

    compiled = torch.compile(model, backend="fusewright", options={"fallback": False})
    compile_time = seconds(compiled, batch)
    embeddings = embed(compiled, batch)

    print(QUERY)
    scores = (embeddings[1:] @ embeddings[0]).tolist()
    for score, sentence in sorted(zip(scores, SENTENCES, strict=True), reverse=True):
        print(f"  {score:6.3f}  {sentence}")

    eager, ours = latencies([model, compiled], batch)
    rows, tokens = batch["input_ids"].shape
    print(f"\n{NAME}, {rows} x {tokens} tokens, {torch.get_num_threads()} threads")
    print(f"  eager               {eager * 1e3:.2f} ms")
    print(f"  fusewright          {ours * 1e3:.2f} ms, {eager / ours:.2f}x as fast")
    print(f"  compile time        {compile_time:.1f} s, PyTorch's tracing included")
    print(f"  kernels generated   {fw.stats().kernels_compiled}")
    print(f"  largest difference  {(embeddings - embed(model, batch)).abs().max():.1e}")


if __name__ == "__main__":
    main()
