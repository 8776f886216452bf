# A server of .fw files, with no PyTorch and no compiler. docs/server.md says how to build and run it.

# That of the wheel.
ARG PYTHON=3.11
FROM python:${PYTHON}-slim

RUN --mount=target=/wheels pip install --no-cache-dir "$(ls /wheels/fusewright-*.whl)[serve]"

USER 65534
WORKDIR /models
EXPOSE 8000
HEALTHCHECK CMD ["python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/health')"]
ENTRYPOINT ["fusewright", "serve", "--host", "0.0.0.0"]
