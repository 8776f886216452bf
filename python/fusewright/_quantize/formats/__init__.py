"""Readers of other tools' files: from their bytes to codes and scales, with nothing rounded."""
