"""The way in through `torch.compile`."""
