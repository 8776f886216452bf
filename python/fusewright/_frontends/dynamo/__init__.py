"""The front end for `torch.compile`."""
