"""The public functions. Each imports PyTorch only when it is called."""
