"""Threads and memory are those of the process, in pools and in containers."""

import multiprocessing
import threading

import joblib
import pytest

import gputrees as gt
from gputrees import machine
from gputrees.builder.memory import check_model_fits
from gputrees.machine import free_host_bytes, thread_count
from tests.support import noisy

MIB = 2**20


@pytest.fixture
def eight_cores(monkeypatch):
    monkeypatch.setattr(joblib, "cpu_count", lambda: 8)
    for name in machine._THREAD_LIMITS:
        monkeypatch.delenv(name, raising=False)
    machine._count_cores.cache_clear()
    yield
    machine._count_cores.cache_clear()


def counts(_=None):
    return [thread_count(n_jobs) for n_jobs in (None, 3, -1, -2, -20)]


@pytest.mark.parametrize("backend", ["sequential", "threading", "loky"])
def test_joblibs_settings_do_not_change_the_count(eight_cores, backend):
    with joblib.parallel_config(backend=backend):
        assert counts() == [8, 3, 8, 7, 1]
    assert counts() == [8, 3, 8, 7, 1]


def test_joblibs_threads_share_the_cores(eight_cores):
    jobs = map(joblib.delayed(counts), range(4))
    assert joblib.Parallel(4, backend="threading")(jobs) == [[2, 3, 8, 7, 1]] * 4


def test_a_lone_thread_takes_every_core(eight_cores):
    found = []
    thread = threading.Thread(target=lambda: found.extend(counts()))
    thread.start()
    thread.join()
    assert found == [8, 3, 8, 7, 1]


def test_joblibs_processes_share_the_cores(eight_cores, monkeypatch):
    monkeypatch.undo()  # the workers count the real cores
    with joblib.parallel_config(backend="loky", inner_max_num_threads=1):
        found = joblib.Parallel(2)(joblib.delayed(thread_count)(n_jobs) for n_jobs in (None, 3))
    assert found == [1, 3]


def test_a_pools_processes_share_the_cores(eight_cores, monkeypatch):
    assert counts()[0] == 8  # which the children must not inherit
    with multiprocessing.get_context("fork").Pool(2) as pool:
        default, *asked = pool.apply(counts)
    assert 1 <= default <= 4  # other tests may have left workers of their own
    assert asked == [3, 8, 7, 1]


@pytest.mark.parametrize(
    ("setting", "default"), [("2", 2), ("3,1", 3), ("99", 8), ("", 8), ("0", 8)]
)
def test_the_environment_limits_the_default_alone(eight_cores, monkeypatch, setting, default):
    monkeypatch.setenv("OMP_NUM_THREADS", setting)
    assert counts() == [default, 3, 8, 7, 1]


def version_2(folder, limit):
    return {
        f"{folder}/memory.max": limit,
        f"{folder}/memory.current": 90 * MIB,
        f"{folder}/memory.stat": f"anon 5\nactive_file {4 * MIB}\ninactive_file {6 * MIB}\n",
    }


def version_1(folder, limit):
    return {
        f"{folder}/memory.limit_in_bytes": limit,
        f"{folder}/memory.usage_in_bytes": 90 * MIB,
        f"{folder}/memory.stat": f"inactive_file 1\ntotal_inactive_file {10 * MIB}\n",
    }


@pytest.fixture
def container(monkeypatch, tmp_path):
    def enter(groups, files):
        for name, text in {"own": groups, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n".replace("\n\n", "\n"))
        monkeypatch.setattr(machine, "_OWN_CGROUPS", tmp_path / "own")
        monkeypatch.setattr(machine, "_CGROUP_ROOT", tmp_path)
        machine._memory_cgroups.cache_clear()

    yield enter
    machine._memory_cgroups.cache_clear()


@pytest.mark.parametrize(
    ("groups", "files"),
    [
        ("0::/", version_2(".", 100 * MIB)),
        ("0::/job/step", version_2("job", 100 * MIB) | version_2("job/step", "max")),
        ("5:cpu,cpuacct:/\n4:memory:/docker/a1\n0::/", version_1("memory", 100 * MIB)),
        ("4:memory:/job", version_1("memory", 2**63 - 4096) | version_1("memory/job", 100 * MIB)),
    ],
)
def test_free_memory_is_the_containers(container, groups, files):
    container(groups, files)
    assert free_host_bytes() == 20 * MIB
    with pytest.raises(MemoryError, match=f"{20 * MIB:,} bytes are free"):
        check_model_fits(MIB, 1, 100)


def test_a_fit_that_a_container_cannot_hold_is_refused(container):
    container("0::/", version_2(".", 80 * MIB + 1000))
    with pytest.raises(MemoryError, match="850 bytes are free"):
        gt.DecisionTreeClassifier(backend="numpy").fit(*noisy())


def test_a_container_without_a_limit_has_the_machines_memory(container):
    container("0::/", version_2(".", "max"))
    assert free_host_bytes() > 20 * MIB
