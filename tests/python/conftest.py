import gc
import os

# Test processes share the cores, so an idle OpenMP thread that spins takes time from another test.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")

import pytest
import torch

pytest.register_assert_rewrite("support.harness", "support.survival", "support.typed")

# Tests count compilations, and must leave the user's cache alone.
os.environ["FUSEWRIGHT_CACHE_MB"] = "0"


def pytest_collection_finish():
    """Tracing allocates so much that the collector would take a seventh of the time."""
    gc.freeze()
    gc.set_threshold(50_000, 20, 100)


@pytest.fixture
def uncached_llvm(monkeypatch):
    """For a test of the time, the memory or the stack that compiling takes."""
    monkeypatch.delenv("FUSEWRIGHT_TEST_CACHE", raising=False)


@pytest.fixture(autouse=True)
def fresh_start():
    torch.compiler.reset()
    torch.manual_seed(0)


@pytest.fixture
def without_gradients():
    with torch.no_grad():
        yield
