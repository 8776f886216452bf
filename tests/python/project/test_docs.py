"""The examples in docs/ that stand on their own."""

import pytest

from support.harness import examples_in


@pytest.mark.parametrize(
    ("page", "section"),
    [
        ("sym.md", ""),
        ("passes.md", ""),
        ("quantization.md", ""),
        ("low-precision.md", ""),
        ("shapes.md", "Exported programs"),
    ],
)
def test_the_examples_run(page, section):
    examples, names = examples_in(f"docs/{page}", section), {}
    assert examples
    for example in examples:
        exec(example, names)
