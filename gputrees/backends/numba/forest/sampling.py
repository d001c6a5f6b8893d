"""Bootstrap counts, without listing the draws."""

import numpy as np

from gputrees.arithmetic.hashing import ROW_SAMPLE, below, draw, uniform
from gputrees.backends.numba.compiler import kernel
from gputrees.backends.numba.forest.state import constant
from gputrees.backends.numba.memory import on_stack, pointers
from gputrees.backends.numba.threads import Threads

_DRAWS_PER_THREAD = 2**15  # fewer than this are not worth a thread
_TILE_DRAWS = 256  # weighted draws whose binary searches advance together


def draw_counts(
    keys: np.ndarray, n_rows: int, n_draws: int, cumulative: np.ndarray | None, threads: Threads
) -> np.ndarray:
    """int32 (keys, rows): how often each sample draws each row. A lone sample is shared out."""
    weights = constant(np.empty(0, np.int64) if cumulative is None else cumulative)
    chunks = threads.chunks(n_draws, _DRAWS_PER_THREAD) if len(keys) == 1 else [slice(0, n_draws)]
    counts = np.zeros((len(chunks), len(keys), n_rows), np.int32)

    def count(job: tuple[int, slice]) -> None:
        chunk, samples = job
        draws = chunks[chunk].start, chunks[chunk].stop
        _count(constant(keys[samples]), *draws, weights, counts[chunk, samples])

    sample_chunks = threads.chunks(len(keys), _DRAWS_PER_THREAD // n_draws)
    threads.map(count, [(chunk, part) for chunk in range(len(chunks)) for part in sample_chunks])
    return counts[0] if len(chunks) == 1 else counts.sum(axis=0, dtype=np.int32)


@kernel
def _count(keys: np.ndarray, first: int, end: int, cumulative: np.ndarray, out: np.ndarray) -> None:
    n_rows, bounds = out.shape[1], pointers(cumulative)
    points, rows = on_stack(_TILE_DRAWS, np.int64), on_stack(_TILE_DRAWS, np.int64)
    for sample in range(len(keys)):
        counts = pointers(out[sample])
        for start in range(first, end, _TILE_DRAWS):
            size = min(_TILE_DRAWS, end - start)
            for index in range(size):
                bits = draw(keys[sample], ROW_SAMPLE + np.uint64(start + index))
                if len(cumulative):
                    total = bounds[n_rows - 1]
                    points[index], rows[index] = min(int(uniform(bits) * total), total - 1), 0
                else:
                    rows[index] = below(bits, np.uint64(n_rows))
            span = len(cumulative)
            while span > 1:
                half = span >> 1
                for index in range(size):
                    rows[index] += half * (bounds[rows[index] + half - 1] <= points[index])
                span -= half
            for index in range(size):
                counts[rows[index]] += 1
