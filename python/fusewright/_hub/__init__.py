"""From a Hugging Face model to a module that `torch.export` can trace."""
