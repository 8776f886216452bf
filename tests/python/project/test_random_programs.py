"""A few of the programs that `make fuzz` runs."""

from dataclasses import replace

import pytest

from fusewright import _native
from fuzz.generator import Generator
from fuzz.program import Line
from fuzz.trial import faults


@pytest.mark.parametrize("seed", range(8))
def test_a_random_program_matches_eager(seed):
    program = Generator(seed).program()
    assert not faults(program, seed), str(program)


def test_a_fault_in_the_kernels_is_noticed():
    program = Generator(0).program()
    program = replace(program, lines=(Line("y", "(x0.float() + 1).tanh()", True),), outputs=("y",))
    _native.plant_fault("kernel", "tanh")
    try:
        found = faults(program, 0)
    finally:
        _native.plant_fault("", "")
    assert {text.split()[0] for text in found} == {"compiled", "guarded"}
