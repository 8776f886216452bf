"""fusewright beside eager PyTorch and Inductor: `python -m bench [--only NAME]`."""
