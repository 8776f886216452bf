from dataclasses import replace

import pytest

from support.cases import CASES, basics, semantics  # noqa: F401
from support.harness import check


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if not case.grad])
def test_case(name):
    check(replace(CASES[name], direct=True))
