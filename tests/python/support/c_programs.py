"""Building the programs of tests/c against the installed runtime."""

import subprocess
from pathlib import Path

import fusewright as fw

ROOT = Path(__file__).parents[3]
INSTALLED = Path(fw._native.__file__).parent


def run(*command, **how):
    done = subprocess.run(list(map(str, command)), capture_output=True, **how)
    assert done.returncode == 0, done.stderr.decode()
    return done


def build(name, folder, prefix=INSTALLED, compiler="cc"):
    flags = ["-std=gnu11", "-Wall", "-Wextra", "-Werror", f"-I{prefix}/include"]
    flags += ["-Wl,--wrap=mmap"] if name == "api" else []
    libraries = [prefix / "lib/libfusewright_runtime.a", "-lstdc++", "-lm"]
    run(compiler, *flags, ROOT / f"tests/c/{name}.c", *libraries, "-o", folder / name)
    return folder / name
