"""What users are told when the GPU cannot be used. The emulator plays CuPy."""

import sys
import warnings
from unittest import mock

import pytest

from gputrees import backends
from gputrees.backends import select_backend, why_unavailable
from gputrees.backends.cuda import probe, sources
from gputrees.backends.protocol import BackendUnavailableError
from tests.backends import cuda_backend
from tests.emulator.cupy import CUPY
from tests.emulator.errors import NOT_INITIALISED, CUDARuntimeError

DRIVER_TOO_OLD, NO_DEVICE = 35, 100


@pytest.fixture(autouse=True)
def fresh_probe():
    caches = (probe._find_cupy, probe._open_device, backends._first_available)
    for cache in caches:
        cache.cache_clear()
    yield
    for cache in caches:
        cache.cache_clear()


@pytest.fixture
def with_cupy(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", CUPY)


@pytest.fixture
def without_cupy(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)


def pretend(monkeypatch, *, has_gpu):
    monkeypatch.setattr(probe, "_has_gpu", lambda: has_gpu)


def auto_warnings():
    """The warnings from choosing a backend three times, none of which may be `cuda`."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert all(select_backend("auto").name != "cuda" for _ in range(3))
    return [str(warning.message) for warning in caught]


@pytest.mark.usefixtures("with_cupy")
def test_a_working_gpu_is_chosen_and_probed_once(monkeypatch):
    count = mock.Mock(return_value=1)
    monkeypatch.setattr(CUPY.cuda.runtime, "getDeviceCount", count)
    first, second = select_backend("auto"), select_backend("cuda")
    assert first.name == "cuda"
    assert first.device is second.device
    assert count.call_count == 1


@pytest.mark.usefixtures("with_cupy")
def test_each_gpu_gets_its_own_kernels_and_buffers(monkeypatch):
    first = select_backend("cuda")
    monkeypatch.setattr(CUPY.cuda.runtime, "getDevice", lambda: 1)
    assert select_backend("cuda").device is not first.device


@pytest.mark.usefixtures("without_cupy")
@pytest.mark.parametrize("has_gpu", [False, True])
def test_without_cupy(monkeypatch, has_gpu):
    pretend(monkeypatch, has_gpu=has_gpu)
    with pytest.raises(BackendUnavailableError, match=r"CuPy is not installed.*cuda13.*cuda12"):
        select_backend("cuda")
    assert len(auto_warnings()) == has_gpu


def test_a_broken_cupy_is_not_called_missing(monkeypatch):
    broken = mock.Mock(side_effect=ImportError("libcudart.so.13: cannot open"))
    monkeypatch.setattr(probe, "importlib", mock.Mock(import_module=broken))
    assert "fails to import (libcudart" in str(why_unavailable("cuda"))


@pytest.mark.usefixtures("with_cupy")
@pytest.mark.parametrize(
    ("status", "has_gpu", "message", "n_warnings"),
    [
        (DRIVER_TOO_OLD, True, "driver", 1),
        (DRIVER_TOO_OLD, False, "driver", 0),
        (NOT_INITIALISED, True, "spawn", 1),
        (NO_DEVICE, True, "finds no GPU", 0),
    ],
)
def test_when_cuda_does_not_start(monkeypatch, status, has_gpu, message, n_warnings):
    pretend(monkeypatch, has_gpu=has_gpu)
    count = mock.Mock(side_effect=CUDARuntimeError(status))
    monkeypatch.setattr(CUPY.cuda.runtime, "getDeviceCount", count)
    assert message in str(why_unavailable("cuda"))
    assert len(auto_warnings()) == n_warnings
    assert count.call_count == 1


@pytest.mark.usefixtures("with_cupy")
def test_a_cupy_whose_sorts_fail_silently_is_refused(monkeypatch):
    monkeypatch.setattr(CUPY, "__version__", "14.0.1")
    assert "14.1.1 or later" in str(why_unavailable("cuda"))


@pytest.mark.usefixtures("with_cupy")
def test_without_nvrtc(monkeypatch):
    compile_module = mock.Mock(side_effect=RuntimeError("libnvrtc.so.13 not found"))
    monkeypatch.setattr(CUPY.RawModule, "compile", compile_module)
    (warning,) = auto_warnings()
    assert "libnvrtc" in warning
    assert "gputrees[cuda13]" in warning
    assert why_unavailable("cuda").hardware_present
    assert compile_module.call_count == 1


@pytest.mark.parametrize(("visible", "expected"), [("0", True), ("", False), ("-1", False)])
def test_a_gpu_hidden_on_purpose_is_not_missed(monkeypatch, visible, expected):
    monkeypatch.setattr(probe, "glob", mock.Mock(glob=lambda pattern: ["/dev/nvidia0"]))
    monkeypatch.setattr(probe.shutil, "which", lambda program: program)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert probe._has_gpu() == expected


@pytest.mark.usefixtures("with_cupy")
def test_the_test_device_is_seen_only_inside_its_context(monkeypatch):
    with cuda_backend():
        assert select_backend("auto").name == "cuda"
    monkeypatch.setitem(sys.modules, "cupy", None)
    probe._find_cupy.cache_clear()
    pretend(monkeypatch, has_gpu=False)
    assert auto_warnings() == []


def test_sources_are_sought_inside_the_package_and_then_beside_it(monkeypatch, tmp_path):
    monkeypatch.setattr(sources, "_PACKAGE", tmp_path / "gputrees")
    with pytest.raises(FileNotFoundError, match="CUDA sources"):
        sources.kernels_folder()
    for folder in (tmp_path / "kernels", tmp_path / "gputrees" / "kernels"):
        (folder / "common").mkdir(parents=True)
        (folder / "common" / "common.cuh").touch()
        assert sources.kernels_folder() == folder
