"""The row side a step at a time, as a cluster runs it. Each kernel is one thread's part."""

import numpy as np

from gputrees.backends.numba.boosting import derive, histogram, packing, rows
from gputrees.backends.numba.boosting.intrinsics import node_at
from gputrees.backends.numba.boosting.state import Cells, RowSets, Scores, Team, barrier, own_chunks
from gputrees.backends.numba.compiler import kernel
from gputrees.backends.numba.memory import advance, pointers
from gputrees.backends.session import N_SUMS


@kernel
def largest_derivatives(
    thread: int, team: Team, scores: Scores, tree: int, out: np.ndarray
) -> None:
    """`out` is float64 (chunks, 2)."""
    for chunk in own_chunks(team, thread):
        start, end = team.chunk_starts[chunk], team.chunk_starts[chunk + 1]
        out[chunk, 0], out[chunk, 1] = derive.largest_derivatives(
            pointers(scores), tree, start, end
        )


@kernel
def init_root(
    thread: int,
    team: Team,
    scores: Scores,
    row_sets: RowSets,
    cells: Cells,
    tree: int,
    scale: tuple[float, float],
    out: np.ndarray,
) -> None:
    """`out` is int64 (chunks, 4)."""
    for chunk in own_chunks(team, thread):
        start, end = team.chunk_starts[chunk], team.chunk_starts[chunk + 1]
        derive.quantise(pointers(scores), tree, scale, start, end, pointers(out[chunk]))
        packing.note_extents(pointers(team), pointers(cells), pointers(scores), chunk)
        rows.gather_at_root(pointers(team), pointers(row_sets), chunk)
    barrier(pointers(team))
    for chunk in own_chunks(team, thread):
        packing.pack(pointers(team), pointers(cells), pointers(scores), chunk)


@kernel
def build_histograms(
    thread: int,
    team: Team,
    scores: Scores,
    row_sets: RowSets,
    cells: Cells,
    nodes: np.ndarray,
    out: np.ndarray,
) -> None:
    """Add to `out`, which is int64 (nodes, bins, 3)."""
    first = cells.bin_starts[team.feature_starts[thread]]
    end = cells.bin_starts[team.feature_starts[thread + 1]]
    for index in range(len(nodes)):
        for chunk in own_chunks(team, thread):
            block = histogram.block_of_chunk(pointers(cells), nodes[index], chunk)
            histogram.build_histogram(
                pointers(team), pointers(cells), pointers(row_sets), pointers(scores), block
            )
        barrier(pointers(team))
        sums = advance(pointers(out), index * out.shape[1] * N_SUMS)
        for chunk in range(team.n_chunks):
            histogram.add_table(pointers(cells), chunk, first, end, sums)
        barrier(pointers(team))


@kernel
def partition(
    thread: int, team: Team, row_sets: RowSets, cells: Cells, parents: np.ndarray, sets: np.ndarray
) -> None:
    """`parents` is the records' bytes."""
    for chunk in own_chunks(team, thread):
        for index in range(len(sets)):
            parent = node_at(pointers(parents), index)
            words = advance(pointers(sets), index * cells.set_words)
            rows.partition(pointers(cells), pointers(row_sets), chunk, parent, words)


@kernel
def find_nodes(thread: int, team: Team, row_sets: RowSets, n_nodes: int, out: np.ndarray) -> None:
    """`out` is int32 (rows,)."""
    order = pointers(row_sets.order)
    for chunk in own_chunks(team, thread):
        for node in range(n_nodes):
            run = rows.run_of(pointers(row_sets), chunk, node)
            for index in range(run[0], run[1]):
                pointers(out)[order[index]] = node


@kernel
def add(thread: int, team: Team, row_sets: RowSets, outputs: np.ndarray, sums: np.ndarray) -> None:
    """`sums` is those of one group."""
    for chunk in own_chunks(team, thread):
        for node in range(len(outputs)):
            rows.add_output(pointers(row_sets), chunk, node, outputs[node], pointers(sums))


@kernel
def sum_losses(scores: Scores, start: int, end: int, out: np.ndarray) -> None:
    """Of any run of rows. `out` is int64 (2, BUCKETS), of zeros."""
    derive.sum_losses(pointers(scores), start, end, pointers(out))
