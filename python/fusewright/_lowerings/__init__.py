"""ATen ops as compositions of the compiler's primitives. Nothing here knows FX or sympy."""
