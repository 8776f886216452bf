"""The wide benchmark: every op family, small real programs and training steps."""

import os
from pathlib import Path

# Here, because importing Dynamo gives the variable a default of its own.
os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", str(Path(__file__).parents[2] / "build/inductor"))
