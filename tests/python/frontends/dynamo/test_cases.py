import pytest

from support.cases import CASES, basics, semantics  # noqa: F401
from support.harness import check


@pytest.mark.parametrize("name", CASES)
def test_case(name):
    check(CASES[name])
