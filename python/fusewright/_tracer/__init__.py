"""Runs a function's own Python once, and records its ATen ops for all sizes at once.

It needs neither Dynamo, FakeTensor nor sympy: sizes are the compiler's, and each op's result is
typed by a rule in `types`. What it records is a functional FX graph, such as AOTAutograd's.
"""
