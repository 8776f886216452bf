"""An HTTP server over pipelines. Nothing here needs PyTorch."""
