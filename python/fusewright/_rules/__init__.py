"""Rewrite rules that users write in PyTorch, on their way to the compiler's matcher."""
