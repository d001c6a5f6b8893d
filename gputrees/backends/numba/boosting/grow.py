"""Whole rounds in one kernel, which every thread runs.

A batch is one node. Each thread partitions its own rows, and counts its part of the smaller child.
It scans its own features and, after a barrier, enters the best split in its own copy of the tree.
Without a limit on leaves the order is depth first, so few histograms are kept at a time.
"""

from typing import Any, NamedTuple

import numpy as np

from gputrees.arithmetic import hashing, newton
from gputrees.arithmetic.exact_sums import BUCKETS
from gputrees.backends.numba import lanes
from gputrees.backends.numba.boosting import derive, histogram, packing, rows
from gputrees.backends.numba.boosting.intrinsics import node_at
from gputrees.backends.numba.boosting.scan import beats, scan
from gputrees.backends.numba.boosting.state import (
    Cells,
    Job,
    Node,
    RowSets,
    Scale,
    Scores,
    Scratch,
    Search,
    Team,
    barrier,
    histogram_in,
    own_chunks,
)
from gputrees.backends.numba.compiler import inlined, kernel, subroutine
from gputrees.backends.numba.lanes import WIDTH
from gputrees.backends.numba.memory import Pointer, advance, pointers
from gputrees.backends.session import GRADIENT, HESSIAN, N_ROOT_SUMS, NODE, ROWS, SQUARES

inlined(newton.gain_in_units)
inlined(newton.level_charge)
inlined(newton.unit_for)

_NO_SLOT = -1
_NODE_BYTES = NODE.itemsize


class _ThreadState(NamedTuple):
    """All that a thread works with."""

    team: Team
    scores: Scores
    row_sets: RowSets
    cells: Cells
    search: Search
    job: Job
    scratch: Scratch


@kernel
def boost(
    team: Team,
    scores: Scores,
    row_sets: RowSets,
    cells: Cells,
    search: Search,
    job: Job,
    scratch: Scratch,
) -> None:
    """One thread's part in a job."""
    state = pointers(_ThreadState(team, scores, row_sets, cells, search, job, scratch))
    for index in range(job.n_trees):
        scale = _choose_scale(state, job.first_tree + index)
        _init_root(state, index, scale)
        n_nodes = _grow(state, scale)
        _finish(state, index, n_nodes, scale)


@inlined
def _choose_scale(state: _ThreadState, tree: int) -> tuple[float, float]:
    team, largest = state.team, state.job.largest
    gradient, hessian = state.job.bounds
    if gradient == 0.0:
        for chunk in own_chunks(team, state.scratch.thread):
            run = team.chunk_starts[chunk], team.chunk_starts[chunk + 1]
            found = derive.largest_derivatives(state.scores, tree, run[0], run[1])
            largest[2 * chunk], largest[2 * chunk + 1] = found
        barrier(team)
        for chunk in range(team.n_chunks):
            gradient = max(gradient, largest[2 * chunk])
            hessian = max(hessian, largest[2 * chunk + 1])
    extra_bits = state.scores.extra_bits
    gradient_unit = newton.unit_for(gradient, newton.GRADIENT_BITS + extra_bits)
    return gradient_unit, newton.unit_for(hessian, newton.HESSIAN_BITS + extra_bits)


@inlined
def _init_root(state: _ThreadState, index: int, scale: Scale) -> None:
    team, tree = state.team, state.job.first_tree + index
    sums = advance(state.job.root_sums, index * team.n_chunks * N_ROOT_SUMS)
    for chunk in own_chunks(team, state.scratch.thread):
        run = team.chunk_starts[chunk], team.chunk_starts[chunk + 1]
        own = advance(sums, chunk * N_ROOT_SUMS)
        derive.quantise(state.scores, tree, scale, run[0], run[1], own)
        packing.note_extents(team, state.cells, state.scores, chunk)
        rows.gather_at_root(team, state.row_sets, chunk)
    barrier(team)
    for chunk in own_chunks(team, state.scratch.thread):
        packing.pack(team, state.cells, state.scores, chunk)
    for feature in range(state.job.n_drawable):
        state.scratch.is_drawn[feature] = state.job.drawn[index * state.job.n_drawable + feature]
    root = _new_node(state.scratch, 0)
    root.key = derive.tree_key(state.scores, tree)
    root.high = state.search.largest_step * (scale[1] / scale[0])
    root.low = -root.high
    squares = 0
    for chunk in range(team.n_chunks):
        root.gradient += sums[chunk * N_ROOT_SUMS + GRADIENT]
        root.hessian += sums[chunk * N_ROOT_SUMS + HESSIAN]
        root.rows += sums[chunk * N_ROOT_SUMS + ROWS]
        squares += sums[chunk * N_ROOT_SUMS + SQUARES]
    if root.rows:
        factor = newton.squared_scale(state.scores.extra_bits)
        root.charge = newton.level_charge(float(squares), float(root.hessian), factor)
        _set_value(root, state.search, scale)


@inlined
def _grow(state: _ThreadState, scale: Scale) -> int:
    """Grow the tree from its root. Returns the number of its nodes."""
    search, scratch = state.search, state.scratch
    for slot in range(search.n_slots):
        scratch.free_slots[slot] = search.n_slots - 1 - slot
    n_free, n_waiting, n_nodes = search.n_slots, 0, 1
    smaller = larger = node_at(scratch.nodes, 0)  # the newest leaves: at first, the root alone
    parent_slot = _NO_SLOT
    while n_nodes < state.row_sets.capacity:
        scratch.slot_of[larger.number] = parent_slot
        if _may_split(search, larger):
            n_free -= 1
            scratch.slot_of[smaller.number] = scratch.free_slots[n_free]
            _search(state, smaller, larger, parent_slot != _NO_SLOT, scale)
            if parent_slot == _NO_SLOT and n_nodes > 1:
                n_free -= 1
                scratch.slot_of[larger.number] = scratch.free_slots[n_free]
                _search(state, larger, larger, False, scale)
        if n_free < 2 and n_nodes > 1:  # the larger leaf would take longer to count again
            n_free = _free_slot(scratch, smaller, n_free)
        n_free, n_waiting = _enqueue(scratch, larger, n_free, n_waiting)
        if n_nodes > 1:
            n_free, n_waiting = _enqueue(scratch, smaller, n_free, n_waiting)
        if not n_waiting:
            break

        parent = _take_next(scratch, n_waiting, state.job.is_best_first)
        left, right = _split(state, parent, n_nodes, scale)
        smaller, larger = (left, right) if left.rows <= right.rows else (right, left)
        parent_slot = scratch.slot_of[parent.number]
        n_waiting, n_nodes = n_waiting - 1, n_nodes + 2
    return n_nodes


@inlined
def _may_split(search: Search, node: Node) -> bool:
    return node.rows >= 2 * search.min_leaf_rows and node.depth < search.max_depth


@inlined
def _enqueue(scratch: Scratch, leaf: Node, n_free: int, n_waiting: int) -> tuple[int, int]:
    """Let a leaf wait if it has a split. It keeps its slot only if two are free for the next."""
    if leaf.gain > 0.0:
        scratch.waiting[n_waiting] = leaf.number
        n_waiting += 1
    if leaf.gain == 0.0 or n_free < 2:
        n_free = _free_slot(scratch, leaf, n_free)
    return n_free, n_waiting


@inlined
def _free_slot(scratch: Scratch, leaf: Node, n_free: int) -> int:
    """Take back a leaf's slot, if it has one. Returns how many are free then."""
    if scratch.slot_of[leaf.number] == _NO_SLOT:
        return n_free
    scratch.free_slots[n_free] = scratch.slot_of[leaf.number]
    scratch.slot_of[leaf.number] = _NO_SLOT
    return n_free + 1


@inlined
def _take_next(scratch: Scratch, n_waiting: int, is_best_first: bool) -> Node:
    """Remove the best of the waiting leaves, or the newest."""
    taken = n_waiting - 1
    best = node_at(scratch.nodes, scratch.waiting[taken])
    for place in range(n_waiting - 1 if is_best_first else 0):
        rival = node_at(scratch.nodes, scratch.waiting[place])
        if rival.gain > best.gain or (rival.gain == best.gain and rival.key < best.key):
            taken, best = place, rival
    scratch.waiting[taken] = scratch.waiting[n_waiting - 1]
    return best


@subroutine
def _search(state: _ThreadState, node: Node, sibling: Node, subtracts: bool, scale: Scale) -> None:
    """Count a leaf and find its split; and its sibling's, if that holds their parent's slot."""
    team, cells, search, scratch = state.team, state.cells, state.search, state.scratch
    features = team.feature_starts[scratch.thread], team.feature_starts[scratch.thread + 1]
    tables = _count(state, node, features)
    if tables[0] == tables[1]:
        return
    parent_slot = scratch.slot_of[sibling.number] if subtracts else _NO_SLOT
    _merge(state, tables, features, scratch.slot_of[node.number], parent_slot)
    for side in range(1 + subtracts):
        leaf = sibling if side else node
        index = 2 * scratch.thread + side
        best, words = node_at(state.job.proposals, index), _proposed_set(state, index)
        best.gain = 0.0
        if _may_split(search, leaf):
            slot = np.int64(scratch.slot_of[leaf.number])
            scan(cells, search, scratch, features, slot, scale, leaf, best, words)
    if not barrier(team):
        return
    min_gain = newton.gain_in_units(search.min_gain, scale[GRADIENT], scale[HESSIAN])
    for side in range(1 + subtracts):
        for index in range(side, 2 * team.size, 2):
            best, words = node_at(state.job.proposals, index), _proposed_set(state, index)
            if best.gain > min_gain:
                adopt(cells, scratch, sibling if side else node, best, words)


@inlined
def _count(state: _ThreadState, node: Node, features: tuple[int, int]) -> tuple[int, int]:
    """Returns the run of tables that hold this thread's features: none, if the fit is abandoned."""
    team, cells, thread = state.team, state.cells, state.scratch.thread
    all_chunks, no_tables = (0, team.n_chunks), (thread, thread)
    if node.rows <= cells.most_rows_by_feature:
        if not barrier(team):  # every chunk has then been partitioned
            return no_tables
        block = histogram.Block(node.number, thread, all_chunks, features)
        histogram.build_histogram(team, cells, state.row_sets, state.scores, block)
        return thread, thread + 1
    for chunk in own_chunks(team, thread):
        block = histogram.block_of_chunk(cells, node.number, chunk)
        histogram.build_histogram(team, cells, state.row_sets, state.scores, block)
    return all_chunks if barrier(team) else no_tables


@inlined
def _proposed_set(state: _ThreadState, index: int) -> Pointer:
    return advance(state.job.proposed_sets, index * state.cells.set_words)


@inlined
def _merge(
    state: _ThreadState,
    tables: tuple[int, int],
    features: tuple[int, int],
    slot: int,
    parent_slot: int,
) -> None:
    """Fill a slot from a run of the tables, and take the same from the parent's, if it has one."""
    cells, search = state.cells, state.search
    own = histogram_in(search, slot, state.scratch.thread)
    parent = histogram_in(search, parent_slot, state.scratch.thread)
    gradient = hessian = n_rows = lanes.repeated(0, own)
    for start in range(cells.bin_starts[features[0]], cells.bin_starts[features[1]], WIDTH):
        merged = histogram.merged_bins(cells, tables, start)
        gradient = lanes.prefix_sum(merged[GRADIENT], gradient)
        hessian = lanes.prefix_sum(merged[HESSIAN], hessian)
        n_rows = lanes.prefix_sum(merged[ROWS], n_rows)
        _enter(own, parent, parent_slot, GRADIENT * search.stride + start, gradient)
        _enter(own, parent, parent_slot, HESSIAN * search.stride + start, hessian)
        _enter(own, parent, parent_slot, ROWS * search.stride + start, n_rows)


@inlined
def _enter(own: Pointer, parent: Pointer, parent_slot: int, place: int, sums: Any) -> None:
    lanes.store(own, place, sums)
    if parent_slot != _NO_SLOT:
        lanes.store(parent, place, lanes.load(parent, place) - sums)


@inlined
def adopt(cells: Cells, scratch: Scratch, node: Node, proposal: Node, words: Pointer) -> None:
    """Take a thread's split, if it is the best so far."""
    if beats(proposal.gain, proposal.feature, node, node):
        node.gain, node.feature, node.cut = proposal.gain, proposal.feature, proposal.cut
        node.threshold = proposal.threshold
        node.left_gradient, node.left_hessian = proposal.left_gradient, proposal.left_hessian
        node.left_rows, node.missing_left = proposal.left_rows, proposal.missing_left
        for word in range(cells.set_words):
            scratch.sets[node.number * cells.set_words + word] = words[word]


@inlined
def _split(state: _ThreadState, parent: Node, child: int, scale: Scale) -> tuple[Node, Node]:
    """Give a leaf its two children, and send this thread's rows to them."""
    parent.child, parent.is_split = child, True
    left, right = _new_node(state.scratch, child), _new_node(state.scratch, child + 1)
    left.gradient, right.gradient = parent.left_gradient, parent.gradient - parent.left_gradient
    left.hessian, right.hessian = parent.left_hessian, parent.hessian - parent.left_hessian
    left.rows, right.rows = parent.left_rows, parent.rows - parent.left_rows
    for side in range(2):
        node = right if side else left
        node.key = hashing.draw(parent.key, hashing.CHILD + np.uint64(side))
        node.parent, node.depth = parent.number, parent.depth + 1
        node.low, node.high, node.charge = parent.low, parent.high, parent.charge
        _set_value(node, state.search, scale)
    direction = state.search.monotonic[parent.feature]
    if direction:
        lesser, greater = (left, right) if direction > 0 else (right, left)
        lesser.high = greater.low = (left.value + right.value) * 0.5
    words = advance(state.scratch.sets, parent.number * state.cells.set_words)
    for chunk in own_chunks(state.team, state.scratch.thread):
        rows.partition(state.cells, state.row_sets, chunk, parent, words)
    return left, right


@inlined
def _new_node(scratch: Scratch, number: int) -> Node:
    for byte in range(number * _NODE_BYTES, (number + 1) * _NODE_BYTES):
        scratch.nodes[byte] = 0
    scratch.slot_of[number] = _NO_SLOT
    node = node_at(scratch.nodes, number)
    node.number = number
    return node


@inlined
def _set_value(node: Node, search: Search, scale: Scale) -> None:
    l1, l2 = search.l1 / scale[GRADIENT], search.l2 / scale[HESSIAN]
    gradient, hessian = newton.shrunk(float(node.gradient), l1), float(node.hessian)
    node.value = newton.node_value(gradient, hessian, l2, node.low, node.high)


@inlined
def _finish(state: _ThreadState, index: int, n_nodes: int, scale: Scale) -> None:
    """Hand a tree out, add it to this thread's sums, and sum their losses if a round is over."""
    team, scores, job, scratch = state.team, state.scores, state.job, state.scratch
    if scratch.thread == 0:
        job.sizes[index] = n_nodes
        job.scale[2 * index], job.scale[2 * index + 1] = scale
        out = advance(job.nodes, index * state.row_sets.capacity * _NODE_BYTES)
        for byte in range(n_nodes * _NODE_BYTES):
            out[byte] = scratch.nodes[byte]
        sets = advance(job.sets, index * state.row_sets.capacity * state.cells.set_words)
        for word in range(n_nodes * state.cells.set_words):
            sets[word] = scratch.sets[word]
    n_rounds, group = divmod(index, scores.n_groups)
    sums = advance(scores.raw_predictions, group * scores.n_rows)
    exact_sums = advance(job.exact_sums, (n_rounds * team.size + scratch.thread) * 2 * BUCKETS)
    for chunk in own_chunks(team, scratch.thread):
        for number in range(n_nodes if job.adds else 0):
            output = (
                node_at(scratch.nodes, number).value * (scale[0] / scale[1]) * job.learning_rate
            )
            rows.add_output(state.row_sets, chunk, number, output, sums)
        if job.with_losses and group == scores.n_groups - 1:
            run = team.chunk_starts[chunk], team.chunk_starts[chunk + 1]
            derive.sum_losses(scores, run[0], run[1], exact_sums)
