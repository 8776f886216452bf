"""Translates an FX graph of ATen ops into the graph IR's primitives and host calls."""
