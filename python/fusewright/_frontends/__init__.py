"""The three ways in, none of which imports another."""
