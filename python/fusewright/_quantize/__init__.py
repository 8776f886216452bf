"""Models whose layers hold weights of 4 to 8 bits."""
