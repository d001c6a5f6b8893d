"""All that the files at the top of the backend need of Numba beyond `njit`.

When a new Numba breaks the backend, the test that fails here names the piece.
"""

import gc
import re
import threading
from typing import NamedTuple

import numpy as np
import pytest
from numba import TypingError, njit
from numba.core.codegen import CPUCodeLibrary

from gputrees.arithmetic.elementary import log, select
from gputrees.backends.numba import cache, compiler, deferred, lanes, memory, tolerant_cache
from gputrees.backends.numba.compiler import inlined
from gputrees.backends.numba.lanes import WIDTH
from gputrees.backends.numba.memory import advance, pointers
from tests.project.test_structure import MODULES, imports


class Pair(NamedTuple):
    items: np.ndarray
    at: int


def test_pointers_index_the_arrays_of_a_named_tuple():
    read = njit(lambda pair: advance(pointers(pair).items, pair.at)[-1])
    assert read(Pair(np.arange(9), 5)) == 4


class Nest(NamedTuple):
    pair: Pair
    other: Pair


def test_a_tuple_is_passed_by_pointer_and_never_read_stale():
    def item(pair):
        return pair.items[pair.at]

    compiler.subroutine(item)

    @compiler.kernel
    def total(items):
        found = 0
        for at in range(len(items)):
            nest = pointers(Nest(Pair(items, at), Pair(items, 0)))
            found += item(nest.pair) * nest.pair.at + item(nest.other)
        return found

    assert total(np.array([1, 10, 100])) == 10 + 200 + 3


def test_a_helper_is_compiled_once_for_all_its_callers_and_constants(monkeypatch):
    def halve(value):
        return value // 2

    def quarter(value):
        return halve(halve(value))

    compiled, compile_extra = [], deferred.HelperCompiler.compile_extra
    monkeypatch.setattr(
        deferred.HelperCompiler,
        "compile_extra",
        lambda self, function: compiled.append(function) or compile_extra(self, function),
    )
    inlined(halve)
    compiler.subroutine(quarter)
    assert njit(lambda value: quarter(value) + halve(6) + halve(10))(8) == 10
    assert compiled.count(halve) == 1


@pytest.mark.parametrize("is_collecting", [True, False])
def test_compiling_leaves_the_garbage_collector_as_it_was(is_collecting, request):
    request.addfinalizer(gc.enable)
    if not is_collecting:
        gc.disable()
    with pytest.raises(TypingError):
        compiler.kernel(lambda number: number.missing)(1)
    assert gc.isenabled() == is_collecting


def test_on_stack_and_reinterpret_give_memory_of_any_type():
    @njit
    def bits(value):
        items = memory.on_stack(1, np.float64)
        items[0] = value
        return memory.reinterpret(items, np.int64)[0]

    assert bits(1.5) == np.float64(1.5).view(np.int64)


def test_prefetch_accepts_any_address():
    njit(lambda items: memory.prefetch(advance(pointers(items), 2**40)))(np.zeros(1))


def test_as_mask_is_all_ones_or_all_zeros():
    assert njit(lambda flag: (compiler.as_mask(flag), compiler.as_mask(not flag)))(True) == (-1, 0)


def test_an_inlined_helper_leaves_no_call():
    def double(value):
        return 2 * value

    inlined(double)
    caller = njit(lambda value: double(value))
    assert caller(2) == 4
    assert not re.search(r"call .*6double", caller.inspect_llvm(caller.signatures[0]))


def test_only_a_helpers_caller_is_optimised(monkeypatch):
    def triple(value):
        return 3 * value

    optimised, optimise = [], CPUCodeLibrary._optimize_final_module
    monkeypatch.setattr(
        CPUCodeLibrary,
        "_optimize_final_module",
        lambda library: optimised.append(library.name) or optimise(library),
    )
    compiler.subroutine(triple)
    assert njit(lambda value: triple(value))(2) == 6
    assert optimised
    assert not [name for name in optimised if name.endswith("triple")]


def test_lanes_round_as_numpy_does():
    @njit
    def apply(values):
        each = lanes.load(pointers(values), 0)
        lanes.store(pointers(values), 0, select(each > 1.0, log(each), each * each / 3.0 - 1.0))

    values = np.random.default_rng(0).uniform(0.1, 2, WIDTH)
    expected = np.where(values > 1, log(values), values * values / 3 - 1)
    apply(values)
    np.testing.assert_array_equal(values, expected)


def test_lanes_add_up_and_search_across_themselves():
    @njit
    def summarise(counts):
        each = lanes.load(pointers(counts), 0)
        sums = lanes.prefix_sum(lanes.where_set(each > 2, 5), lanes.repeated(1, pointers(counts)))
        return lanes.smallest(sums), lanes.largest(lanes.as_floats(sums)), lanes.first_set(sums > 6)

    assert summarise(np.arange(WIDTH)) == (1, 1 + 5 * (WIDTH - 3), 4)


def test_a_kernel_asks_our_cache_and_does_so_off_the_main_thread(monkeypatch):
    askers = []

    def note(*_):
        askers.append(threading.current_thread())

    monkeypatch.setattr(tolerant_cache._TolerantCache, "load_overload", note)
    monkeypatch.setattr(tolerant_cache._TolerantCache, "save_overload", note)

    @compiler.kernel
    def successor(number):
        return number + 1

    assert successor(1) == 2
    assert len(askers) == 2
    assert threading.main_thread() not in askers


def test_the_digest_covers_every_module_that_kernels_import():
    backend = [name for name in MODULES if name.startswith("gputrees.backends.numba")]
    imported = {name for module in backend for name in imports(module) if name in MODULES}
    never_compiled = ("gputrees.arrays", "gputrees.backends.numpy")
    paths = {MODULES[name] for name in imported if not name.startswith(never_compiled)}
    assert paths - set(cache._source_files()) == set()


def test_an_edit_to_any_source_changes_the_digest(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "_PACKAGE", tmp_path)
    (folder := tmp_path / "backends/numba/boosting").mkdir(parents=True)
    digests = set()
    for text in ("LIMIT = 1", "LIMIT = 2"):
        (folder / "grow.py").write_text(text)
        digests.add(cache._source_digest.__wrapped__())
    assert len(digests) == 2
