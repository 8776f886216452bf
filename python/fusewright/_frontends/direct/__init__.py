"""From a function with a typed signature to Programs, without example inputs."""
