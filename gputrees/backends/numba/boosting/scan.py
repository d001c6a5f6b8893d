"""A node's best split among one thread's features, sixteen candidates at a time.

Histograms are running sums, so a candidate's sides need no loop. An empty bin repeats the
candidate before it, and loses the tie.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from gputrees.arithmetic import hashing, newton, thresholds
from gputrees.arithmetic.elementary import select
from gputrees.backends.numba import lanes
from gputrees.backends.numba.boosting.intrinsics import node_at
from gputrees.backends.numba.boosting.state import Cells, Node, Scale, Scratch, Search, histogram_in
from gputrees.backends.numba.compiler import inlined, subroutine
from gputrees.backends.numba.forest.cuts import snap
from gputrees.backends.numba.lanes import WIDTH
from gputrees.backends.numba.memory import Pointer, advance
from gputrees.backends.numba.sparse import first_not_below
from gputrees.backends.session import GRADIENT, HESSIAN, N_SUMS, ROWS
from gputrees.data.bins import MISSING_BIN, SET_WORD_BITS

for _formula in (
    newton.bounded_gain,
    newton.category_order,
    newton.charged_gain,
    newton.free_gain,
    newton.l1_gain,
    newton.l1_step_gain,
    newton.node_value,
    newton.shrunk,
    newton.split_penalty,
    newton.step_gain,
):
    inlined(_formula)

_INSERTED_RUN = 16  # categories that are sorted by insertion, before such runs are merged
_ANY_PRIORITY = _EVERY_SET = np.uint64(2**64 - 1)


class _Running(NamedTuple):
    """One feature's running sums. Position 0 has the missing values, and −1 what they add to."""

    sums: Pointer
    stride: int
    size: int


@inlined
def priority_of(node: Node, feature: int) -> Any:
    """Of two features, the one with the lower priority wins a tie."""
    return hashing.draw(node.key, hashing.FEATURE_PRIORITY + np.uint64(feature))


@inlined
def beats(gain: float, feature: int, best: Node, node: Node) -> bool:
    """Whether a feature's gain in `node` is better than the split in `best`."""
    if gain == best.gain and gain > 0.0:
        return priority_of(node, feature) < priority_of(node, best.feature)
    return gain > best.gain


@subroutine
def scan(
    cells: Cells,
    search: Search,
    scratch: Scratch,
    features: tuple[int, int],
    slot: int,
    scale: Scale,
    node: Node,
    best: Node,
    words: Pointer,
) -> None:
    """Write to `best` and `words` the node's best split among a run of the features.

    Its gain is zero if there is none.
    """
    _note_path(search, scratch, node)
    last_priority = _last_priority(search, scratch, cells.n_features, node)
    histogram = histogram_in(search, slot, scratch.thread)
    best.gain = 0.0
    first = first_not_below(cells.searched, 0, cells.n_searched, features[0])
    for index in range(first, first_not_below(cells.searched, 0, cells.n_searched, features[1])):
        feature = np.int64(cells.searched[index])
        start, end = cells.bin_starts[feature], cells.bin_starts[feature + 1]
        running = _Running(advance(histogram, start), search.stride, end - start)
        if node.rows - _default_rows(cells.sparse, running, feature) < search.min_leaf_rows:
            continue
        if priority_of(node, feature) > last_priority or not _is_allowed(search, scratch, feature):
            continue
        if cells.categorical[feature]:
            running = _sort_levels(running, node, search.min_leaf_rows, scratch)
        gain = charged = _find_gains(search, running, node, feature, scale, scratch.gains)
        if cells.categorical[feature]:
            charged = newton.charged_gain(gain, float(running.size - 1), node.charge)
        if beats(charged, feature, best, node):
            best.gain, best.feature = charged, feature
            position = _take_first(running, scratch.gains, gain, node, best)
            if cells.categorical[feature]:
                sides = (position + 1, running.size) if best.missing_left else (1, position + 1)
                _write_set(scratch.level_bins, sides[0], sides[1], words, cells.set_words)
            else:
                _place_threshold(search, running, start, position, best)


@inlined
def _default_rows(sparse: Any, running: _Running, feature: int) -> int:
    """How many rows have no stored cell. Any split leaves them together."""
    if sparse is None:
        return 0
    return _in_bin(running, ROWS, np.int64(sparse.defaults[feature]))


@inlined
def _is_allowed(search: Search, scratch: Scratch, feature: int) -> bool:
    is_allowed = search.n_words == 0
    for word in range(search.n_words):
        sets = search.interactions[feature * search.n_words + word]
        is_allowed |= sets & scratch.shared_sets[word] != 0
    if scratch.pair[1] >= 0:
        column = search.paired_columns[feature]
        is_allowed &= (column == scratch.pair[0]) | (column == scratch.pair[1])
    return is_allowed and scratch.is_drawn[feature] != 0


@inlined
def _note_path(search: Search, scratch: Scratch, node: Node) -> None:
    """Find the sets that a node's path is within, or the pair of columns that it has used up."""
    scratch.pair[0] = scratch.pair[1] = -1
    for word in range(search.n_words):
        scratch.shared_sets[word] = _EVERY_SET
    while node.number and (search.n_words or search.is_pairwise):
        node = node_at(scratch.nodes, node.parent)
        for word in range(search.n_words):
            scratch.shared_sets[word] &= search.interactions[node.feature * search.n_words + word]
        if search.is_pairwise and search.paired_columns[node.feature] != scratch.pair[0]:
            scratch.pair[1], scratch.pair[0] = scratch.pair[0], search.paired_columns[node.feature]


@inlined
def _last_priority(search: Search, scratch: Scratch, n_features: int, node: Node) -> Any:
    """The highest priority that a node searches."""
    if search.feature_share == 1.0:
        return _ANY_PRIORITY
    n_allowed = 0
    for feature in range(n_features):
        scratch.priorities[n_allowed] = priority_of(node, feature)
        n_allowed += _is_allowed(search, scratch, feature)
    wanted = math.ceil(search.feature_share * n_allowed)
    low, high = np.uint64(0), _ANY_PRIORITY
    while True:  # priorities are distinct, so some limit has just that many at or under it
        limit, found = low + ((high - low) >> np.uint64(1)), 0
        for index in range(n_allowed):
            found += scratch.priorities[index] <= limit
        if found == wanted:
            return limit
        low, high = (limit + np.uint64(1), high) if found < wanted else (low, limit)


@inlined
def _sum_at(running: _Running, kind: int, position: int) -> int:
    """The sum from position 0 up to this one."""
    return running.sums[kind * running.stride + position] - running.sums[kind * running.stride - 1]


@inlined
def _in_bin(running: _Running, kind: int, position: int) -> int:
    return _sum_at(running, kind, position) - _sum_at(running, kind, position - 1)


@subroutine
def _sort_levels(running: _Running, node: Node, min_leaf_rows: int, scratch: Scratch) -> _Running:
    """The running sums of the common categories in their order, after the rare and the missing.

    `level_bins` then has the bin at each position.
    """
    keys, bins, sums = scratch.level_keys, scratch.level_bins, scratch.level_sums
    mean = float(node.gradient) / float(node.hessian)
    typical_hessian = float(node.hessian) / float(node.rows)
    size, stride = 1, scratch.level_stride
    for level in range(1, running.size):
        if _in_bin(running, ROWS, level) >= min(newton.RARE_CATEGORY_ROWS, min_leaf_rows):
            gradient = float(_in_bin(running, GRADIENT, level))
            hessian = float(_in_bin(running, HESSIAN, level))
            keys[level] = newton.category_order(gradient, hessian, mean, typical_hessian)
            bins[size] = level
            size += 1
    _sort_by_key(advance(bins, 1), size - 1, keys, advance(bins, stride))
    for kind in range(N_SUMS):
        total = _sum_at(running, kind, running.size - 1)
        for place in range(size - 1, 0, -1):
            sums[kind * stride + 1 + place] = total
            total -= _in_bin(running, kind, np.int64(bins[place]))
        sums[kind * stride], sums[kind * stride + 1] = 0, total
    return _Running(advance(sums, 1), stride, size)


@inlined
def _sort_by_key(items: Pointer, size: int, keys: Pointer, spare: Pointer) -> None:
    """A stable merge sort of indices into `keys`."""
    for index in range(size):
        item, place = items[index], index
        while place % _INSERTED_RUN and keys[items[place - 1]] > keys[item]:
            items[place] = items[place - 1]
            place -= 1
        items[place] = item
    run = _INSERTED_RUN
    while run < size:
        for index in range(size):
            spare[index] = items[index]
        for start in range(0, size - run, 2 * run):
            middle, end = start + run, min(start + 2 * run, size)
            left, right = start, middle
            while left < middle and right < end:
                is_right = keys[spare[right]] < keys[spare[left]]
                items[left + right - middle] = spare[right if is_right else left]
                left, right = left + 1 - is_right, right + is_right
            for index in range(left, middle):  # what is left of the second run is in place
                items[index + right - middle] = spare[index]
        run *= 2


@inlined
def _find_gains(
    search: Search, running: _Running, node: Node, feature: int, scale: Scale, gains: Pointer
) -> float:
    """Write the gains of cuts with missing values on the right, and then left. Returns the best."""
    gradient, hessian = float(node.gradient), float(node.hessian)
    l1, l2 = search.l1 / scale[GRADIENT], search.l2 / scale[HESSIAN]
    penalty = newton.split_penalty(gradient, hessian, l2)
    unsplit_gain = newton.l1_step_gain(gradient, hessian, l1, l2, node.value)
    least_hessian, direction = search.min_leaf_hessian / scale[HESSIAN], search.monotonic[feature]
    limits = l2, node.low, node.high, direction, unsplit_gain
    missing_rows = _sum_at(running, ROWS, MISSING_BIN)
    one = lanes.repeated(1, running.sums)
    lane_numbers = lanes.prefix_sum(one, one - 2)

    best = lanes.repeated(0.0, gains)
    for missing_left in range(1 + (missing_rows > 0)):
        before = advance(running.sums, MISSING_BIN - missing_left)  # what is not sent left
        gradient_before = before[GRADIENT * running.stride]
        hessian_before = before[HESSIAN * running.stride]
        rows_before = before[ROWS * running.stride]
        # With missing values on the left, a cut still has to send a bin there too.
        least_rows = max(search.min_leaf_rows, missing_left * missing_rows + 1)
        for position in range(1, running.size, WIDTH):
            at = advance(running.sums, position)
            left_gradient = lanes.load(at, GRADIENT * running.stride) - gradient_before
            left_hessian = lanes.load(at, HESSIAN * running.stride) - hessian_before
            rows = lanes.load(at, ROWS * running.stride) - rows_before
            sides = (
                lanes.as_floats(left_gradient),
                lanes.as_floats(node.gradient - left_gradient),
                lanes.as_floats(left_hessian),
                lanes.as_floats(node.hessian - left_hessian),
            )
            gain = newton.free_gain(sides[0], sides[1], sides[2], sides[3], l2, penalty)
            if l1 > 0.0:
                gain = newton.l1_gain(*(sides + (l1,) + limits))  # noqa: RUF005
            elif search.has_monotonic:
                gain = newton.bounded_gain(*((gain,) + sides + limits))  # noqa: RUF005
            allowed = (rows >= least_rows) & (rows <= node.rows - search.min_leaf_rows)
            allowed &= (sides[2] >= least_hessian) & (sides[3] >= least_hessian)
            allowed &= lane_numbers < running.size - position
            gain = select(allowed, gain, 0.0)
            lanes.store(gains, missing_left * (running.size + WIDTH) + position, gain)
            best = select(gain > best, gain, best)
    return lanes.largest(best)


@inlined
def _take_first(running: _Running, gains: Pointer, gain: float, node: Node, best: Node) -> int:
    """Write the sides of the first candidate that has this gain. Returns its position."""
    has_missing = _sum_at(running, ROWS, MISSING_BIN) > 0
    position, with_missing = 1, advance(gains, running.size + WIDTH)
    while gains[position] != gain and not (has_missing and with_missing[position] == gain):
        position += 1
    stay = np.int64(gains[position] == gain)
    best.left_gradient = _sum_at(running, GRADIENT, position) - stay * _sum_at(running, GRADIENT, 0)
    best.left_hessian = _sum_at(running, HESSIAN, position) - stay * _sum_at(running, HESSIAN, 0)
    best.left_rows = _sum_at(running, ROWS, position) - stay * _sum_at(running, ROWS, 0)
    best.missing_left = stay == 0 if has_missing else 2 * best.left_rows > node.rows
    return position


@inlined
def _write_set(bins: Pointer, first: int, end: int, words: Pointer, n_words: int) -> None:
    for word in range(n_words):
        words[word] = 0
    for place in range(first, end):
        words[bins[place] // SET_WORD_BITS] |= 1 << bins[place] % SET_WORD_BITS


@inlined
def _place_threshold(search: Search, running: _Running, start: int, last: int, best: Node) -> None:
    """Put the threshold between the last occupied bin on the left and the first on the right."""
    first = last + 1
    while first < running.size and not _in_bin(running, ROWS, first):
        first += 1
    if first == running.size:
        best.cut, best.threshold = running.size - 1, np.inf
    else:
        lower, upper = advance(search.lower, start), advance(search.upper, start)
        middle = thresholds.midpoint(upper[last], lower[first])
        best.cut, best.threshold = snap(lower, upper, middle, last, first)
