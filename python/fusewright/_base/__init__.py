"""Errors, options, statistics and the disk cache. Nothing here needs PyTorch."""
