"""The server beside llama-server, with 16 clients; and what HTTP and starting Python cost."""

import argparse
import asyncio
import itertools
import json
import socket
import subprocess
import sys
import time
import urllib.request
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import uvloop
from huggingface_hub import snapshot_download

import fusewright as fw
from bench import page
from bench.command import run_command
from bench.language import llama
from bench.language.models import MODELS, TRAINED
from bench.sentences import EMBEDDER, texts
from bench.table import TABLES, print_header, print_row, verdict
from fusewright import _native

HOST, CLIENTS, NEW_TOKENS = "127.0.0.1", 16, 64
FILES = MODELS[0]  # it keeps them
EIGHT_BITS = "--quantize", "int8", "--activations"
SENTENCES = [text for text in texts() if len(text) < 400]  # each has under 128 tokens


@dataclass(frozen=True)
class Load:
    path: str
    options: dict[str, Any]
    field: str
    """The one that has the text."""
    requests: int
    """Of each client, in one turn."""
    count: Callable[[Any], int]
    settings: Sequence[str]
    """llama-server's, of which the fastest is taken."""


EMBEDDINGS = Load(
    "/v1/embeddings",
    {"encoding_format": "base64"},
    "input",
    24,
    lambda answer: len(answer["data"]),
    [f"--embeddings -b {n} -ub {n} -fa {flash}" for n in (128, 512) for flash in ("on", "off")],
)
COMPLETIONS = Load(
    "/v1/completions",
    {"max_tokens": NEW_TOKENS, "temperature": 0},
    "prompt",
    1,
    lambda answer: answer["usage"]["completion_tokens"],
    ["-fa on", "-fa off", "-fa on --kv-unified"],
)


@dataclass(frozen=True)
class Server:
    port: int
    unending: dict[str, Any]
    """How it is told to generate past an end token."""

    def rate(self, load: Load, turn: int) -> float:
        """Each turn has other texts, so that no prefix cache has them."""
        options = load.options | (self.unending if load is COMPLETIONS else {})
        ours = itertools.islice(itertools.cycle(SENTENCES), turn * CLIENTS * load.requests, None)
        bodies = [options | {load.field: next(ours)} for _ in range(CLIENTS * load.requests)]
        start = time.perf_counter()
        answers = self.ask(load.path, bodies, CLIENTS)
        return sum(load.count(answer) for answer, _ in answers) / (time.perf_counter() - start)

    def ask(self, path: str, bodies: Sequence[Any], clients: int) -> list[tuple[Any, float]]:
        """The answers and their seconds. A library's client would take much of a core."""
        waiting, answers = (json.dumps(body).encode() for body in bodies), []
        head = f"POST {path} HTTP/1.1\r\nHost: {HOST}\r\nContent-Type: application/json\r\n"

        async def client() -> None:
            reader, writer = await asyncio.open_connection(HOST, self.port)
            with closing(writer):
                for body in waiting:
                    start = time.perf_counter()
                    writer.write(f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body)
                    headers = (await reader.readuntil(b"\r\n\r\n")).lower()
                    length = headers.partition(b"content-length:")[2].split()[0]
                    answer = await reader.readexactly(int(length))
                    seconds = time.perf_counter() - start
                    if headers.split()[1] != b"200":
                        raise SystemExit(f"{path}: {answer.decode()}")
                    answers.append((json.loads(answer), seconds))

        async def all_clients() -> None:
            await asyncio.gather(*(client() for _ in range(clients)))

        uvloop.run(all_clients())
        return answers


@contextmanager
def running(command: Sequence[Any], unending: dict[str, Any]) -> Iterator[Server]:
    with socket.create_server((HOST, 0)) as probe:
        port = probe.getsockname()[1]
    words = [*map(str, command), "--host", HOST, "--port", str(port)]
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            while process.poll() is None:
                with suppress(OSError), direct.open(f"http://{HOST}:{port}/health"):
                    break
                time.sleep(0.05)
            else:
                raise SystemExit(f"this did not start: {' '.join(words)}")
            yield Server(port, unending)
        finally:
            process.terminate()


def our_server(file: Path, threads: int) -> Any:
    command = [sys.executable, "-m", "fusewright", "serve", file, "--threads", threads]
    return running(command, {"min_tokens": NEW_TOKENS})


def llama_server(file: Path, threads: int, settings: str) -> Any:
    program = llama.BUILD / "cmake" / "bin" / "llama-server"
    common = f"-t {threads} -np {CLIENTS} -c {CLIENTS * 256} --cache-ram 0 --log-disable --offline"
    return running([program, "-m", file, *f"{common} {settings}".split()], {"ignore_eos": True})


def exported(name: str, source: str | Path, *flags: str) -> Path:
    def write(path: Path) -> None:
        run_command("export", source, "-o", path, "--target", _native.Target("host").name, *flags)

    return FILES.kept(f"served-{name}.fw", write, [Path(_native.__file__)])


def embedder_gguf() -> Path:
    folder = Path(snapshot_download(EMBEDDER, allow_patterns=["*.json", "*.txt", "model.safe*"]))
    whole = FILES.kept("minilm-BF16.gguf", lambda path: llama.convert(folder, path))
    return FILES.kept("minilm-Q8_0.gguf", lambda path: llama.quantize(whole, "Q8_0", path))


def compare(name: str, load: Load, ours: Path, theirs: Path, threads: int, rounds: int) -> None:
    with ExitStack() as stack:
        mine = stack.enter_context(our_server(ours, threads))
        rivals = [stack.enter_context(llama_server(theirs, threads, x)) for x in load.settings]
        for server in mine, *rivals:
            server.ask(load.path, [load.options | {load.field: "To warm up."}], 1)
        rival = max(rivals, key=lambda server: server.rate(load, 0))
        mine.rate(load, 0)
        if load is EMBEDDINGS:
            require_alike(mine, rival)
        rates = [(mine.rate(load, i), rival.rate(load, i)) for i in range(1, rounds + 1)]
    lead = median(a / b for a, b in rates)
    cells = (f"{median(each):,.0f}" for each in zip(*rates, strict=True))
    print_row(name, *cells, f"{lead:.2f}x", verdict("2x", lead >= 2))


def require_alike(*servers: Server) -> None:
    body = {"input": SENTENCES[0]}
    a, b = (x.ask(EMBEDDINGS.path, [body], 1)[0][0]["data"][0]["embedding"] for x in servers)
    if np.dot(a, b) < 0.99:
        raise SystemExit(f"the servers' embeddings differ: their cosine is {np.dot(a, b):.3f}")


def added_seconds(file: Path, threads: int) -> float:
    """A lone request's time over HTTP, less that of the pipeline's call."""
    model, differences = fw.pipeline(file, threads=threads), []
    with our_server(file, threads) as server:
        for text in SENTENCES[:8]:
            answers = server.ask(EMBEDDINGS.path, [EMBEDDINGS.options | {"input": text}] * 40, 1)
            direct = [seconds_of(lambda text=text: model.embed([text])) for _ in answers]
            differences.append(median(seconds for _, seconds in answers) - median(direct))
    return median(differences)


def starting_seconds(file: Path) -> float:
    script = "import sys, fusewright; fusewright.pipeline(sys.argv[1]).embed(['The first text.'])"
    command = [sys.executable, "-c", script, file]
    return median(seconds_of(lambda: subprocess.run(command, check=True)) for _ in range(5))


def seconds_of(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.serving", description=__doc__)
    parser.add_argument("--rounds", type=int, default=3, help="turns of each server")
    parser.add_argument("--threads", type=int, default=_native.usable_cores())
    parser.add_argument("--prepare", action="store_true", help="make the files, and time nothing")
    parser.add_argument("--page", type=Path, metavar="MD", help="where to write the tables")
    settings = parser.parse_args()

    embedder, four_bits = exported("minilm", EMBEDDER, *EIGHT_BITS), FILES.gguf("Q4_0")
    eight_bits = exported("int8", TRAINED, *EIGHT_BITS, "--max-length", "512")
    rows = {
        "MiniLM, 8 bits, texts": (EMBEDDINGS, embedder, embedder_gguf()),
        "SmolLM2, 8 bits, tokens": (COMPLETIONS, eight_bits, FILES.gguf("Q8_0")),
        "SmolLM2, 4 bits, tokens": (
            COMPLETIONS,
            exported("Q4_0", four_bits, "--max-length", "512"),
            four_bits,
        ),
    }
    if settings.prepare:
        return
    print(f"{page.cpu_name()}, {settings.threads} threads")
    print_header(f"a second, {CLIENTS} clients", "fusewright", "llama-server", "lead", "goal")
    for name, row in rows.items():
        compare(name, *row, settings.threads, settings.rounds)
    added, start = added_seconds(embedder, settings.threads), starting_seconds(embedder)
    print()
    print_header("MiniLM, 8 bits", "ms", "goal")
    print_row("HTTP adds to a lone request", f"{added * 1e3:.2f}", verdict("1", added < 1e-3))
    print_row("Python to first embedding", f"{start * 1e3:.0f}", verdict("500", start < 0.5))
    if settings.page:
        page.write(settings.page, "serving", TABLES)


if __name__ == "__main__":
    main()
