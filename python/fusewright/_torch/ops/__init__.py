"""The definitions behind `fusewright.ops`."""

import inspect
from pathlib import Path

# PyTorch asks `inspect` where each op is defined. For a file that it does not know, that resolves
# the path of every loaded module, which takes a quarter of the time of our imports.
inspect.modulesbyfile.update(
    {str(file): f"{__name__}.{file.stem}" for file in Path(__file__).parent.glob("[!_]*.py")}
)
