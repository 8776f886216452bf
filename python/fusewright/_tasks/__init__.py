"""Saved models that take raw input: texts, sound and images. Nothing here needs PyTorch."""
