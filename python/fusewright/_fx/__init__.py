"""Importing a functional FX graph of ATen ops into the compiler's graph IR."""
