"""Saved programs, loaded and called. Nothing here needs PyTorch."""
