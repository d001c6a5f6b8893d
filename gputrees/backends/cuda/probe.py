"""Finding out, once, whether there is a GPU that can be used, and if not, why."""

import functools
import glob
import importlib
import os
import shutil
from contextlib import AbstractContextManager, nullcontext
from types import ModuleType

from numpy.lib import NumpyVersion

from gputrees.backends.cuda import driver
from gputrees.backends.cuda.device import Device
from gputrees.backends.protocol import BackendUnavailableError

_INSTALL = (
    'gputrees[cuda13] brings CuPy and its compiler: in a checkout, pip install ".[cuda13]". '
    "Take gputrees[cuda12] for a driver older than 580, or a GPU older than Turing."
)
_FORKED = f"CUDA was started before this process was forked. {driver.FORK_ADVICE}"
_NO_GPU = "CUDA finds no GPU."
_LEAST_CUPY = "14.1.1"
_NOT_INITIALISED, _NO_DEVICE = 3, 100  # CUDA's numbers for these errors


def current_device() -> Device:
    """CuPy's current GPU, or a `BackendUnavailableError` that says what is missing."""
    found = _usable_cupy()
    if isinstance(found, ModuleType):
        opened = _open_device(found, found.cuda.runtime.getDevice())
        if isinstance(opened, Device):
            return opened
        found = opened
    # A fresh error: raising the cached one would lengthen its traceback on every call.
    raise BackendUnavailableError(str(found), hardware_present=found.hardware_present)


def selecting(number: int) -> AbstractContextManager[object]:
    """Inside, this GPU is the thread's current one. Without CuPy there is nothing to select."""
    found = _usable_cupy()
    return found.cuda.Device(number) if isinstance(found, ModuleType) else nullcontext()


def _usable_cupy() -> ModuleType | BackendUnavailableError:
    found = _find_cupy()
    if isinstance(found, ModuleType) and _starting_process() != os.getpid():
        return _unavailable(_FORKED, True)
    return found


@functools.cache
def _starting_process() -> int:
    """The process that started CUDA. A forked child inherits the answer."""
    return os.getpid()


@functools.cache
def _find_cupy() -> ModuleType | BackendUnavailableError:
    try:
        cupy = importlib.import_module("cupy")
    except Exception as error:  # a broken installation raises more than ImportError
        is_absent = isinstance(error, ModuleNotFoundError) and error.name == "cupy"
        problem = "CuPy is not installed" if is_absent else f"CuPy fails to import ({error})"
        return _unavailable(f"{problem}. {_INSTALL}", _has_gpu())
    if NumpyVersion(cupy.__version__) < _LEAST_CUPY:
        problem = f"CuPy {cupy.__version__} sorts wrongly when memory is short"
        return _unavailable(f"{problem}; {_LEAST_CUPY} or later is needed. {_INSTALL}", _has_gpu())
    try:
        n_devices = cupy.cuda.runtime.getDeviceCount()
    except Exception as error:
        status = getattr(error, "status", None)
        if status == _NO_DEVICE:
            return _unavailable(_NO_GPU, False)
        if status == _NOT_INITIALISED:
            problem = f"CUDA does not start ({error}), as in a process forked after it has started."
            return _unavailable(f"{problem} {driver.FORK_ADVICE}", _has_gpu())
        advice = f"It needs an NVIDIA GPU and a driver as new as CuPy's CUDA. {_INSTALL}"
        return _unavailable(f"CUDA does not start ({error}). {advice}", _has_gpu())
    return cupy if n_devices else _unavailable(_NO_GPU, False)


@functools.cache
def _open_device(cupy: ModuleType, number: int) -> Device | BackendUnavailableError:
    try:
        device = Device(driver.Driver(cupy))
    except Exception as error:
        return _unavailable(f"GPU {number} cannot be opened ({error}).", True)
    try:
        device.kernels("sampling")  # the smallest module shows whether NVRTC works
        cupy.arange(1)  # CuPy's own kernels also need CUDA's headers
    except Exception as error:
        return _unavailable(f"kernels fail to compile for GPU {number} ({error}). {_INSTALL}", True)
    return device


def _unavailable(reason: str, hardware_present: bool) -> BackendUnavailableError:
    message = f"The cuda backend cannot run: {reason}"
    return BackendUnavailableError(message, hardware_present=hardware_present)


def _has_gpu() -> bool:
    """Whether a GPU seems to be there and not hidden on purpose, judged without starting CUDA."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return False
    if os.name == "nt" or os.path.exists("/dev/dxg"):  # Windows, or WSL
        return shutil.which("nvidia-smi") is not None
    return bool(glob.glob("/dev/nvidia[0-9]*"))
