"""The front end for functions with typed signatures, which needs no example inputs."""
