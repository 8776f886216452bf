"""Small real programs, written as a PyTorch user would. Importing a topic registers it."""

from bench.wide.programs import audio, language, learning, science, vision  # noqa: F401
from bench.wide.programs.registry import PROGRAMS

__all__ = ["PROGRAMS"]
