"""All that `compiler.py`, `lanes.py` and `cache.py` need of Numba beyond `njit`, piece by piece.

When a new Numba breaks the backend, the test that fails here names the piece.
"""

import re
import threading
from typing import NamedTuple

import numpy as np
from numba import njit

from gputrees.arithmetic.elementary import log, select
from gputrees.backends.numba import cache, compiler, lanes
from gputrees.backends.numba.compiler import advance, inlined, pointers
from gputrees.backends.numba.lanes import WIDTH


class Pair(NamedTuple):
    items: np.ndarray
    at: int


def test_pointers_index_the_arrays_of_a_named_tuple():
    read = njit(lambda pair: advance(pointers(pair).items, pair.at)[-1])
    assert read(Pair(np.arange(9), 5)) == 4


def test_on_stack_and_reinterpret_give_memory_of_any_type():
    @njit
    def bits(value):
        memory = compiler.on_stack(1, np.float64)
        memory[0] = value
        return compiler.reinterpret(memory, np.int64)[0]

    assert bits(1.5) == np.float64(1.5).view(np.int64)


def test_prefetch_accepts_any_address():
    njit(lambda items: compiler.prefetch(advance(pointers(items), 2**40)))(np.zeros(1))


def test_as_mask_is_all_ones_or_all_zeros():
    assert njit(lambda flag: (compiler.as_mask(flag), compiler.as_mask(not flag)))(True) == (-1, 0)


def test_an_inlined_helper_leaves_no_call():
    def double(value):
        return 2 * value

    inlined(double)
    caller = njit(lambda value: double(value))
    assert caller(2) == 4
    assert not re.search(r"call .*6double", caller.inspect_llvm(caller.signatures[0]))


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
        sums = lanes.running_sum(lanes.where_set(each > 2, 5), lanes.repeated(1, pointers(counts)))
        return lanes.smallest(sums), lanes.largest(lanes.as_floats(sums)), lanes.first_set(sums > 6)

    assert summarise(np.arange(WIDTH)) == (1, 1 + 5 * (WIDTH - 3), 4)


def test_a_kernel_asks_our_cache_and_does_so_off_the_main_thread(monkeypatch):
    askers = []

    def note(*_):
        askers.append(threading.current_thread())

    monkeypatch.setattr(cache._TolerantCache, "load_overload", note)
    monkeypatch.setattr(cache._TolerantCache, "save_overload", note)

    @compiler.kernel
    def successor(number):
        return number + 1

    assert successor(1) == 2
    assert len(askers) == 2
    assert threading.main_thread() not in askers


def test_a_kernels_digest_covers_what_it_imports_and_no_more(monkeypatch):
    def digest(edited, kernels="subtree"):
        monkeypatch.setattr(cache, "_source", lambda name: read(name) + "#" * (name == edited))
        return cache._source_digest.__wrapped__(f"gputrees.backends.numba.{kernels}")

    read = cache._source
    for module in ("backends.numba.lanes", "backends.numba.pairs", "arithmetic.criteria"):
        assert digest(f"gputrees.{module}") != digest(None)
    assert digest("gputrees.backends.numba.predict") == digest(None)
    boosting = "boosting.grow"  # which has constants from outside the backend
    assert digest("gputrees.backends.session", boosting) != digest(None, boosting)
