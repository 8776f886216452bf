"""For the tests of whole models."""

import functools

import pytest
from huggingface_hub import get_hf_file_metadata, hf_hub_url, try_to_load_from_cache


@functools.cache
def require(model):
    if isinstance(try_to_load_from_cache(model, "config.json"), str):
        return
    try:
        get_hf_file_metadata(hf_hub_url(model, "config.json"))
    except Exception as error:  # each release of the client has its own
        pytest.skip(f"no model hub is in reach: {error}")


def relative_error(actual, expected):
    return (actual - expected).abs().max() / expected.abs().max()
