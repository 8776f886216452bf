"""What this machine has for the CUDA targets: a GPU, and NVRTC."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import importlib.util
from pathlib import Path

import torch

from fusewright import _native
from fusewright._base.errors import UnsupportedError
from fusewright._base.targets import OLDEST_GPU, is_cuda

_RELEASES = "13", "12"


def current_device() -> torch.device:
    """Without a GPU, tensors on the CPU stand for those on one, so that they can be explained."""
    if not torch.cuda.is_available():
        return torch.device("cpu")
    return torch.device("cuda", torch.cuda.current_device())


def capability(device: torch.device) -> int | None:
    """90 for sm_90. None if it is no GPU of NVIDIA's."""
    if device.type != "cuda" or not torch.version.cuda:
        return None
    major, minor = torch.cuda.get_device_capability(device)
    return 10 * major + minor


def own_target(device: torch.device) -> str:
    return f"cuda:sm_{capability(device) or OLDEST_GPU}"


@functools.cache
def nvrtc() -> str | None:
    """From NVIDIA's packages, which a CUDA build of PyTorch brings, or else from the system.

    The release that PyTorch was built with comes first, since the driver is known to take it.
    """
    packages = importlib.util.find_spec("nvidia")
    folders = (packages and packages.submodule_search_locations) or []
    for release in dict.fromkeys([(torch.version.cuda or _RELEASES[0]).split(".")[0], *_RELEASES]):
        name = f"libnvrtc.so.{release}"
        for path in [*(x for folder in folders for x in Path(folder).glob(f"*/lib/{name}")), name]:
            with contextlib.suppress(OSError):
                ctypes.CDLL(str(path))
                if isinstance(path, Path):  # it asks for these by name alone
                    for builtins in path.parent.glob(f"libnvrtc-builtins.so.{release}*"):
                        ctypes.CDLL(str(builtins))
                return str(path)
    return None


def native_target(target: str, device: torch.device) -> _native.Target:
    """Any target. "cuda" is that of the device."""
    if not is_cuda(target):
        return _native.Target(target)
    name = own_target(device) if target == "cuda" else target
    return _native.Target(name).with_nvrtc(nvrtc() or "")


def check_runs_here(target: str) -> None:
    own = capability(current_device())
    if own is None:
        raise UnsupportedError(
            f"the target {target!r} needs an NVIDIA GPU, its driver and a CUDA build of PyTorch, "
            "but PyTorch finds no such GPU here. fusewright.explain works without one."
        )
    wanted = int(target.partition("_")[2].removesuffix("a") or max(own, OLDEST_GPU))
    if wanted > own or wanted // 10 != own // 10:
        raise UnsupportedError(
            f"this GPU is sm_{own}, and cannot run code for sm_{wanted}. "
            f"The target 'cuda' suits any from sm_{OLDEST_GPU} on."
        )
    if nvrtc() is None:
        raise UnsupportedError(
            f"the target {target!r} needs NVRTC, but there is no libnvrtc.so.13 or libnvrtc.so.12. "
            "A CUDA build of PyTorch brings it, and so does `pip install nvidia-cuda-nvrtc`."
        )
