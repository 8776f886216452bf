"""Print where the C runtime is installed."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from fusewright import _native
from fusewright._command.report import Report, table

_ROOT = Path(_native.__file__).parent
_INCLUDE, _LIB = _ROOT / "include", _ROOT / "lib"

# The value and the help text of each flag.
_ITEMS = {
    "include-dir": (_INCLUDE, "the folder that holds fusewright/runtime.h"),
    "lib-dir": (_LIB, "the folder of the shared and the static library"),
    "cmake-dir": (_LIB / "cmake" / "fusewright", "for CMake's fusewright_DIR"),
    "pkg-config-dir": (_LIB / "pkgconfig", "for PKG_CONFIG_PATH"),
    "cflags": (f"-I{_INCLUDE}", "the compiler's flags"),
    "libs": (f"-L{_LIB} -Wl,-rpath,{_LIB} -lfusewright_runtime", "the linker's flags"),
}


def declare(parser: ArgumentParser) -> None:
    for name, (_, meaning) in _ITEMS.items():
        parser.add_argument(
            f"--{name}", dest="items", action="append_const", const=name, help=meaning
        )


def execute(settings: Namespace) -> Report:
    values = {name: str(_ITEMS[name][0]) for name in settings.items or _ITEMS}
    text = " ".join(values.values()) if settings.items else table(values.items())
    return Report({name.replace("-", "_"): value for name, value in values.items()}, text)
