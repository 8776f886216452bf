"""What /metrics reports. Every label has a few values, none of which comes from a client."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

_SECONDS = (0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100)
_SIZES = (1, 2, 4, 8, 16, 32, 64, 128)


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.requests = Counter(
            "fusewright_requests",
            "Finished requests. The status 499 means that the client left first.",
            ["path", "status"],
            registry=registry,
        )
        self.seconds = Histogram(
            "fusewright_request_seconds",
            "From a request's headers to the end of its answer.",
            ["path"],
            buckets=_SECONDS,
            registry=registry,
        )
        self.active = Gauge(
            "fusewright_active_requests", "Requests that are running or waiting.", registry=registry
        )
        self.tokens = Counter(
            "fusewright_tokens",
            "Tokens of inputs, those among them that the prefix cache had, and generated ones.",
            ["model", "kind"],
            registry=registry,
        )
        self.batch_size = Histogram(
            "fusewright_batch_size",
            "Texts that a model took together.",
            ["model"],
            buckets=_SIZES,
            registry=registry,
        )
