"""Compiling an imported graph, and running it on PyTorch's tensors."""
