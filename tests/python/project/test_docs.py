"""The examples in docs/ that stand on their own."""

import pytest

from support.harness import examples_in


@pytest.mark.parametrize(
    ("page", "section"),
    [
        ("shapes.md", "The size engine"),
        ("passes.md", ""),
        ("quantization.md", ""),
        ("checkpoints.md", ""),
        ("programs.md", "Exported programs"),
    ],
)
def test_the_examples_run(page, section):
    examples, names = examples_in(f"docs/{page}", section), {}
    assert examples
    for example in examples:
        exec(example, names)
