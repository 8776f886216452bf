"""One-line summaries of exceptions, for error messages."""

from itertools import takewhile

from fusewright._base.errors import Error


def cause_of(error: BaseException) -> str:
    """The cause, in one line."""
    if isinstance(error, ModuleNotFoundError) and error.name:
        package = error.name.partition(".")[0].replace("_", "-")
        return f"this needs the package {package}: pip install {package}"
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    if not isinstance(error, Error):  # the cause and a list of its details, but not pages of advice
        lines[1:] = takewhile(lambda line: line.startswith("- "), lines[1:])
    cause = " ".join(lines)
    if cause and isinstance(error, RuntimeError | OSError | ValueError):
        return cause
    return f"{type(error).__name__}: {cause}".removesuffix(": ")
