"""PyTorch's own operator samples, compiled and compared with eager: `make conformance`."""
