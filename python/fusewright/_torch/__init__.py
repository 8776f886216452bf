"""What fusewright takes from PyTorch: private names, dtypes, devices and custom ops."""
