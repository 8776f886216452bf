"""From a Hugging Face model to a module that is ready to trace."""
