"""From the result of `torch.export` to a compiled graph that takes the user's arguments."""
