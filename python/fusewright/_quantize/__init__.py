"""Models whose linear layers hold 8-bit weights."""
