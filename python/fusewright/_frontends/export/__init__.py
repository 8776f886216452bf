"""The way in through `torch.export`."""
