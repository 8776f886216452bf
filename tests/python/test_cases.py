import pytest

from cases import CASES, basics, semantics  # noqa: F401
from harness import check


@pytest.mark.parametrize("name", CASES)
def test_case(name):
    check(CASES[name])
