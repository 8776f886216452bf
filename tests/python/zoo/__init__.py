"""`make zoo`: every architecture of `transformers` that can be made tiny, through `fw.compile`."""
