"""Models whose linear layers hold 8-bit weights.

`api` is all that `import fusewright` loads, because every other file here imports PyTorch.
"""
