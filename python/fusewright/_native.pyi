"""The C++ compiler and runtime. Dtypes and ops are named as in the graph IR's text form."""

from collections.abc import Callable, Mapping, Sequence
from enum import Enum
from types import ModuleType
from typing import Any, TypeAlias, final

_Size: TypeAlias = int | Expr
_Sizes: TypeAlias = Sequence[_Size]
_Claim: TypeAlias = bool | Condition
_Value: TypeAlias = int

INDEXED: int
MOST_THREADS: int
PAGE_LENGTH: int

@final
class Expr:
    """A size that has symbols. `==` compares form: unequal ones may still be equal in value."""

    def __add__(self, other: _Size, /) -> _Size: ...
    def __radd__(self, other: _Size, /) -> _Size: ...
    def __sub__(self, other: _Size, /) -> _Size: ...
    def __rsub__(self, other: _Size, /) -> _Size: ...
    def __mul__(self, other: _Size, /) -> _Size: ...
    def __rmul__(self, other: _Size, /) -> _Size: ...
    def __floordiv__(self, other: _Size, /) -> _Size: ...
    def __rfloordiv__(self, other: _Size, /) -> _Size: ...
    def __mod__(self, other: _Size, /) -> _Size: ...
    def __rmod__(self, other: _Size, /) -> _Size: ...
    def __neg__(self) -> _Size: ...
    def __lt__(self, other: _Size, /) -> Condition: ...
    def __le__(self, other: _Size, /) -> Condition: ...
    def __gt__(self, other: _Size, /) -> Condition: ...
    def __ge__(self, other: _Size, /) -> Condition: ...
    @property
    def symbols(self) -> list[Expr]: ...
    def substitute(self, replacements: Mapping[Expr, _Size], /) -> _Size: ...
    def _parts(self) -> tuple[str, list[_Size]]:
        """The outermost operator's name, and its operands. A symbol has none."""

@final
class Condition:
    """A statement about sizes. `bool()` raises unless it holds always or never."""

    def __and__(self, other: _Claim, /) -> Condition: ...
    def __rand__(self, other: _Claim, /) -> Condition: ...
    def __or__(self, other: _Claim, /) -> Condition: ...
    def __ror__(self, other: _Claim, /) -> Condition: ...
    def __invert__(self) -> Condition: ...
    @property
    def symbols(self) -> list[Expr]: ...
    def substitute(self, replacements: Mapping[Expr, _Size], /) -> Condition: ...
    def _parts(self) -> tuple[str, list[Any]]: ...

def symbol(name: str, low: int | None, high: int | None, /) -> Expr: ...
def size_min(a: _Size, b: _Size, /) -> _Size: ...
def size_max(a: _Size, b: _Size, /) -> _Size: ...
def proves_le(a: _Size, b: _Size, /) -> bool: ...
def equal(a: _Size, b: _Size, /) -> Condition: ...
def less_equal(a: _Size, b: _Size, /) -> Condition: ...
def indicator(condition: _Claim, /) -> _Size: ...

@final
class Facts:
    def __init__(self, cache_size: int, /) -> None: ...
    def introduce(self, symbol: Expr, /) -> None: ...
    def assume(self, fact: _Claim, /) -> None: ...
    def decide(self, question: _Claim, /) -> bool | None: ...
    def range(self, size: _Size, /) -> tuple[int | None, int | None]: ...
    def simplify(self, size: _Size, /) -> _Size: ...
    def cache_info(self) -> tuple[int, int, int, int]: ...
    def cache_clear(self) -> None: ...

@final
class SourceLine:
    def __init__(self, op: str, file: str, line: int, function: str, code: str, /) -> None: ...
    @property
    def op(self) -> str: ...
    @property
    def file(self) -> str: ...
    @property
    def line(self) -> int: ...
    def of_op(self, op: str, /) -> SourceLine: ...

@final
class Graph:
    size_inputs: list[_Size]
    size_outputs: list[_Size]

    def add_size_input(self, size: _Size, /) -> None: ...
    def add_size_output(self, size: _Size, /) -> None: ...
    def add_output(self, value: _Value, strides: _Sizes, /) -> None: ...
    def donate_inputs(self) -> None: ...
    def add_write(self, input: _Value, value: _Value, /) -> None: ...
    @staticmethod
    def parse(text: str, /) -> Graph: ...
    def backed(self) -> list[Expr]: ...
    def unbacked(self) -> list[Expr]: ...
    def output_strides(self) -> list[list[_Size]]: ...
    def writes(self) -> dict[_Value, _Value]: ...
    def outputs(self) -> list[_Value]: ...
    def nodes(self) -> list[tuple[str, list[_Value], str, list[_Size], str]]:
        """Each one's op, operands, dtype, shape and source line."""

class _Walk:
    """See src/interp/walk.h, and python/bindings/walk.cpp for the form of the values."""

    def __init__(
        self, graph: Graph, inputs: Sequence[Any], symbols: Mapping[Expr, _Size], /
    ) -> None: ...
    def position(self) -> _Value: ...
    def symbols(self) -> dict[Expr, _Size]: ...
    def step(self) -> None: ...
    def get(self, value: _Value, /) -> Any: ...
    def set(self, value: _Value, replacement: Any, /) -> None: ...

@final
class Interpreter(_Walk): ...

@final
class ShapePropagator(_Walk): ...

_Tensor: TypeAlias = tuple[str, Sequence[int], bytes]

def mismatch(
    actual: _Tensor, expected: _Tensor, tolerance: tuple[float, float] | None, /
) -> str | None:
    """See src/interp/compare.h."""

class Builder:
    """See src/graph/builder.h."""

    def __init__(self, graph: Graph, /) -> None: ...
    def locate(self, source: SourceLine, /) -> None: ...
    def shape(self, value: _Value, /) -> list[_Size]: ...
    def dtype(self, value: _Value, /) -> str: ...
    def input(self, dtype: str, shape: _Sizes, strides: _Sizes, name: str, /) -> _Value: ...
    def constant(self, dtype: str, shape: _Sizes, data: bytes, /) -> _Value: ...
    def size(self, size: _Size, /) -> _Value: ...
    def iota(self, length: _Size, /) -> _Value: ...
    def elementwise(self, op: str, operands: Sequence[_Value], /) -> _Value: ...
    def cast(self, x: _Value, dtype: str, /) -> _Value: ...
    def bitcast(self, x: _Value, dtype: str, /) -> _Value: ...
    def reshape(self, x: _Value, shape: _Sizes, /) -> _Value: ...
    def broadcast(self, x: _Value, shape: _Sizes, /) -> _Value: ...
    def permute(self, x: _Value, axes: Sequence[int], /) -> _Value: ...
    def slice(
        self, x: _Value, starts: _Sizes, steps: Sequence[int], shape: _Sizes, /
    ) -> _Value: ...
    def windows(
        self, x: _Value, axis: int, size: _Size, step: _Size, dilation: _Size, /
    ) -> _Value: ...
    def concat(self, pieces: Sequence[_Value], axis: int, /) -> _Value: ...
    def gather(
        self,
        table: _Value,
        indices: Sequence[_Value],
        axes: Sequence[int],
        wraps: bool,
        index_error: bool,
        /,
    ) -> _Value: ...
    def scatter(
        self,
        table: _Value,
        updates: _Value,
        indices: Sequence[_Value],
        axes: Sequence[int],
        combine: str | None,
        wraps: bool,
        /,
    ) -> _Value: ...
    def repeat(self, counts: _Value, total: _Size, /) -> _Value: ...
    def argsort(self, keys: _Value, first: _Size, count: _Size, /) -> _Value: ...
    def scan(self, op: str, x: _Value, axis: int, /) -> _Value: ...
    def attention_gradient(
        self,
        q: _Value,
        k: _Value,
        v: _Value,
        scale: _Value,
        masks: Sequence[_Value],
        gradient: _Value,
        causal: bool,
        /,
    ) -> _Value: ...
    def filter_gradient(
        self, x: _Value, gradient: _Value, slidings: Sequence[_Sizes], taps: _Sizes, /
    ) -> _Value: ...
    def convolution(
        self,
        x: _Value,
        w: _Value,
        slidings: Sequence[_Sizes],
        extents: _Sizes,
        may_flatten_images: bool,
        /,
    ) -> _Value:
        """See src/graph/convolution.h."""

    def reduce(self, op: str, x: _Value, axes: Sequence[int], /) -> _Value: ...
    def hadamard(self, x: _Value, block: int, /) -> _Value: ...
    def matmul(self, a: _Value, b: _Value, /) -> _Value: ...
    def packed_matmul(self, operands: Sequence[_Value], rotates: bool, /) -> _Value: ...
    def paged_attention(self, operands: Sequence[_Value], window: int, /) -> _Value: ...
    def copy(self, x: _Value, reason: str, /) -> _Value: ...
    def attention(
        self,
        q: _Value,
        k: _Value,
        v: _Value,
        scale: _Value,
        masks: Sequence[_Value],
        causal: bool,
        nan_if_masked: bool,
        /,
    ) -> _Value: ...
    def bind(self, x: _Value, symbol: Expr, /) -> _Value: ...
    def check(self, condition: _Claim, reason: str, assumed: bool, /) -> None: ...
    def branch(
        self,
        condition: _Claim,
        if_true: Graph,
        if_false: Graph,
        operands: Sequence[_Value],
        operand_strides: Sequence[_Sizes],
        sizes: _Sizes,
        binds: _Sizes,
        /,
    ) -> _Value: ...
    def loop(
        self,
        test: Graph,
        body: Graph,
        operands: Sequence[_Value],
        operand_strides: Sequence[_Sizes],
        sizes: _Sizes,
        /,
    ) -> _Value: ...
    def host_call(
        self,
        callee: int,
        operands: Sequence[_Value],
        operand_strides: Sequence[_Sizes],
        sizes: _Sizes,
        binds: _Sizes,
        /,
    ) -> _Value: ...
    def result(
        self, call: _Value, number: int, dtype: str, shape: _Sizes, strides: _Sizes, /
    ) -> _Value: ...

@final
class CudaBuilder(Builder):
    """Raises `Declined` for a primitive that src/lower/cuda has no kernel for."""

@final
class KernelReport:
    kind: str
    arithmetic: list[str]
    ops: list[str]
    source: list[SourceLine]
    code: str
    operations: int | None

@final
class Boundary:
    producer: int
    consumer: int
    type: str
    reason: str

@final
class Rewrite:
    name: str
    op: str
    type: str
    source: SourceLine

@final
class Report:
    """See src/compiler/report.h."""

    rewrites: dict[str, int]
    kernels_compiled: int
    cache_hits: int
    seconds: list[tuple[str, float]]
    ops_before: list[str]
    ops_after: list[str]
    graph_before: str
    graph_after: str
    log: list[Rewrite]
    remarks: list[str]
    kernels: list[KernelReport]
    boundaries: list[Boundary]
    peak_bytes: int

@final
class Program:
    target: str
    features: list[str]

    def runs_here(self) -> bool: ...
    def regions(self) -> list[Program]: ...
    def code_bytes(self) -> list[int]: ...
    def dimensions(self) -> list[tuple[str, int, int]]: ...

@final
class Target:
    name: str

    def __init__(self, name: str, /) -> None: ...
    def with_nvrtc(self, path: str, /) -> Target: ...
    @staticmethod
    def with_lesser(name: str, /) -> list[Target]: ...

@final
class DiskCache:
    def __init__(self, folder: str, most_bytes: int, /) -> None: ...

@final
class Preparation:
    """See src/passes/split_frozen.h."""

@final
class Compilation:
    preparation: Preparation | None
    program: Program
    report: Report

_Tracer: TypeAlias = Callable[[list[tuple[str, list[_Size]]]], Graph | None]

def compile(
    graph: Graph,
    target: Target,
    disable: Sequence[str],
    rules: Sequence[tuple[str, Sequence[Graph], _Tracer, _Tracer]],
    streams: bool,
    describe: Mapping[str, int] | None,
    cache: DiskCache | None,
    frozen: Mapping[int, str],
    /,
    ignores_padding: bool = False,
    hides_source: bool = False,
    example: Mapping[str, int] = ...,
    precision: str = ...,
) -> Compilation:
    """See src/compiler/compiler.h, and src/passes/user_rules.h for the parts of a rule."""

def compile_peak(target: str, /) -> Compilation: ...
def run_passes(graph: Graph, names: Sequence[str] | None, /) -> None: ...
def pass_names() -> list[str]: ...
def target_names() -> list[str]: ...
def runs_on_host(target: str, /) -> bool: ...

@final
class Torch:
    def __init__(
        self,
        torch: ModuleType,
        example: Any,
        empty: Callable[[tuple[int, ...], tuple[int, ...], Any], Any],
        dtypes: Mapping[str, Any],
        /,
    ) -> None: ...
    def signature(self, tensor: Any, /) -> int | None: ...

class Positions:
    def __init__(self, inputs: Sequence[int], sizes: Sequence[int], /) -> None: ...

_Callee: TypeAlias = Callable[[list[Any]], tuple[list[Any], list[int]]]

@final
class Executable:
    """See python/bindings/executable.cpp."""

    def __init__(
        self, compilation: Compilation, torch: Torch, size_names: Sequence[str], gpu: int, /
    ) -> None: ...
    def run(
        self, inputs: list[Any], size_inputs: Sequence[int], callees: list[_Callee], /
    ) -> list[Any]:
        """Return the outputs, then the size outputs.

        A callee takes its operands, then its sizes, and returns its results and the values of the
        symbols that it binds.
        """

    def run_as_given(
        self, state: list[Any], kinds: str, arguments: tuple[Any, ...], /
    ) -> list[Any] | None: ...
    def run_guarded(self, positions: Positions, /, *arguments: Any) -> list[Any]: ...
    def trace(
        self, inputs: list[Any], size_inputs: Sequence[int], callees: list[_Callee], /
    ) -> list[tuple[int, int, float, float]]:
        """Run it, and return the kernel, thread, start and end of each stretch of work."""

# Frozen weights: see src/frozen.

def narrowest_dtype(torch: Torch, weight: Any, /) -> str: ...

@final
class Preparer:
    sources: list[int]

    def __init__(self, preparation: Preparation, cache: DiskCache | None, /) -> None: ...
    def run(self, torch: Torch, inputs: list[Any], /) -> list[tuple[Any, str, tuple[int, ...]]]:
        """Each constant as a tensor of bytes, with its dtype and its shape."""

    def program_inputs(self, inputs: list[Any], constants: list[Any], /) -> list[Any]: ...

@final
class WeightWatcher:
    """Summarizes the inputs with these numbers, for comparison with those of an earlier call."""

    numbers: list[int]

    def __init__(self, torch: Torch, numbers: Sequence[int], version_attribute: str, /) -> None: ...
    def identities(self, inputs: list[Any], /) -> bytes: ...
    def stamps(self, inputs: list[Any], /) -> bytes:
        """Each weight's version counter and fingerprint."""

# Checks before a call: see python/bindings/guards.cpp.

def any_rebound(
    holders: tuple[Any, ...],
    entries: tuple[tuple[Any, ...], ...],
    unread: object,
    versions: bytearray,
    attributes: tuple[Any, ...],
    readings: tuple[Any, ...],
    /,
) -> bool: ...
def find_overlap(
    views: Sequence[tuple[int, int, Sequence[int], Sequence[int], int] | None],
    written: Sequence[int],
    /,
) -> tuple[int, int] | None:
    """A view is an address, an element's bytes, a shape, strides, and a unit stride's bytes."""

# Direct capture: see python/bindings/arguments.cpp and tripwire.cpp.

def flatten(
    torch: Torch, roles: Mapping[type, int], /, *trees: Any
) -> tuple[tuple[Any, ...], list[Any], list[Any]]:
    """The trees' structure, their leaves and their containers."""

@final
class SizeGuards:
    def __init__(
        self,
        torch: Torch,
        leaves: Sequence[_Sizes],
        floats: Sequence[float | None],
        conditions: Sequence[_Claim],
        named: set[int],
        own: Sequence[int],
        /,
    ) -> None: ...
    def admit(self, leaves: list[Any], /) -> bool: ...

def call_with_tripwire(
    body: Callable[[], Any], functions: list[Any], report: Callable[[Any], None], /
) -> Any: ...

# Saved files: see src/file/contents.h, src/saving and src/saved.

@final
class Port:
    name: str
    dtype: str
    shape: list[str]

    def __init__(self, name: str, dtype: str, shape: Sequence[str], /) -> None: ...

@final
class Stored:
    name: str
    dtype: str
    shape: list[int]
    bytes: int
    is_state: bool

@final
class FeedKind(Enum):
    ARGUMENT = 0
    STORED = 1
    SEED = 2

@final
class Feed:
    kind: FeedKind
    number: int

MAIN_ENTRY: str

@final
class Entry:
    """Reading a field copies it."""

    name: str
    programs: list[Program]
    inputs: list[Port]
    outputs: list[Port]
    feeds: list[Feed]
    size_feeds: list[int]
    python_signature: str

@final
class Range:
    bytes: int

@final
class Contents:
    written_by: str
    entries: list[Entry]
    stored: list[Stored]
    metadata: dict[str, str]
    assets: dict[str, Range]

def best_first(targets: Sequence[str], /) -> list[Target]: ...

@final
class FileBuilder:
    def __init__(self, path: str, torch: Torch, /) -> None: ...
    def set_inputs(
        self, sources: tuple[int | tuple[str, Any, list[int], bool], ...], has_seed: bool, /
    ) -> None:
        """A source is an argument's number, or a weight's name, tensor, order and `is_state`."""

    def frozen_inputs(self) -> dict[int, str]: ...
    def add_entry(
        self, entry: Entry, compilations: Sequence[Compilation], cache: DiskCache | None, /
    ) -> None: ...
    def add_asset(self, name: str, data: bytes, /) -> None: ...
    def finish(self, written_by: str, metadata: Mapping[str, str], /) -> None: ...
    def close(self) -> None:
        """Remove the partial file, if it was not finished."""

@final
class Model:
    contents: Contents
    target: str
    is_decoder: bool

    def changes(self, entry: int, argument: int, /) -> bool: ...
    def asset(self, name: str, /) -> bytes: ...

@final
class Session:
    def __init__(self, model: Model, /) -> None: ...
    def copy(self) -> Session: ...
    def reset(self) -> None: ...
    def run(
        self,
        entry: int,
        arguments: Sequence[tuple[int, str, Sequence[int]]],
        seed: int,
        allocator: Callable[[str, tuple[int, ...]], tuple[Any, int]],
        threads: int,
        /,
    ) -> list[Any]:
        """An argument is an address, a dtype and a shape. `allocator` returns the address too."""

    def encode(
        self,
        slots: Sequence[int],
        arguments: Sequence[tuple[int, str, Sequence[int]]],
        pool: BufferPool,
        threads: int,
        /,
    ) -> None: ...
    def run_as_given(
        self, entry: int, tensors: tuple[Any, ...], torch: Torch, threads: int | None, /
    ) -> list[Any] | None: ...

@final
class Sampling:
    def __init__(
        self,
        repetition_penalty: float,
        presence_penalty: float,
        frequency_penalty: float,
        temperature: float,
        top_k: int,
        top_p: float,
        min_p: float,
        seed: int,
        /,
    ) -> None: ...
    def check(self) -> None: ...

@final
class BufferPool:
    def __init__(self) -> None: ...

@final
class Slots:
    def length(self, slot: int, /) -> int: ...
    def rewind(self, slot: int, length: int, /) -> None: ...
    def copy(self, source: int, target: int, /) -> None: ...
    def hold_back(self, slot: int, count: int, /) -> None: ...
    def reveal(self, slot: int, /) -> bool: ...

@final
class Progress:
    id: int
    is_last: bool
    tokens: list[int]
    choice: int | None
    reused: int
    error: str

@final
class Opening:
    def __init__(
        self, choices: Sequence[int], silence_token: int, most_silence: float, /
    ) -> None: ...

@final
class Batch:
    def __init__(self, model: Model, running: int, cached_tokens: int, /) -> None: ...
    def join(
        self,
        prompt: Sequence[int],
        strategy: Strategy,
        source: Sequence[tuple[int, str, Sequence[int]]],
        opening: Opening | None,
        /,
    ) -> int: ...
    def leave(self, id: int, /) -> None: ...
    def step(self, pool: BufferPool, threads: int, /) -> list[Progress]: ...

@final
class Constraints:
    def __init__(
        self,
        end_tokens: Sequence[int],
        min_length: int,
        max_length: int,
        no_repeat_ngram_size: int,
        banned: Sequence[Sequence[int]],
        banned_first: Sequence[int],
        forced_first: Sequence[int],
        forced_last: Sequence[int],
        first_timestamp: int | None,
        latest_start: int | None,
    ) -> None: ...

@final
class Stopping(Enum):
    EARLY = 0
    LIKELY = 1
    NEVER = 2

@final
class Strategy:
    beams: int

    def __init__(
        self,
        constraints: Constraints,
        sampling: Sampling,
        beams: int,
        length_penalty: float,
        stopping: Stopping,
        renormalizes: bool,
        /,
    ) -> None: ...
    def check(self) -> None: ...

def slots_of(session: Session, /) -> Slots: ...
def end_tokens_of(session: Session, /) -> list[int]: ...
def advance(
    session: Session,
    requests: Sequence[tuple[int, Sequence[int], int]],
    allocator: Callable[[str, tuple[int, ...]], tuple[Any, int]],
    threads: int,
    /,
) -> list[Any]:
    """A request is a slot, its tokens, and how many of them return logits."""

def predict(
    session: Session,
    prompts: Sequence[tuple[int, Sequence[int], Sampling]],
    guesses: int,
    pool: BufferPool,
    threads: int,
    /,
) -> list[list[int]]: ...
def load(path: str, check_weights: bool, /) -> Model: ...
def read_file(path: str, check_weights: bool, /) -> tuple[int, Contents]:
    """The format's version comes first."""

def usable_cores() -> int: ...
