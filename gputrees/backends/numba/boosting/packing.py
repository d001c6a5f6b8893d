"""Gradient pairs as one word each, since a processor stores one word faster than two.

Where the bits allow it, a row's word is, from the highest bits down:

    | gradient, with its sign | hessian, less the zeros that all of them end in | 1, in RUN_BITS |

Each field has room for the sum of `RUN_ROWS` rows. So many are counted into one word a bin, and
those words are then unpacked into a table, which has two words a bin.
"""

from typing import NamedTuple

import numpy as np

from gputrees.backends.numba.boosting.intrinsics import bit_length
from gputrees.backends.numba.boosting.state import ROW_BITS, Cells, Scores, Team
from gputrees.backends.numba.compiler import inlined, subroutine
from gputrees.backends.numba.memory import Pointer, advance, reinterpret

RUN_BITS = 11
RUN_ROWS = 2**RUN_BITS - 1
_WORD_BITS = 64

#: A chunk's `Cells.extents`. The last has every bit that is set in any hessian.
_LARGEST_GRADIENT, _LARGEST_HESSIAN, _HESSIAN_BITS = range(3)
N_EXTENTS = 3


class Packing(NamedTuple):
    """How the growing tree's pairs are packed."""

    is_packed: bool
    gradient_place: int
    hessian_zeros: int


@subroutine
def note_extents(team: Team, cells: Cells, scores: Scores, chunk: int) -> None:
    """Find which bits a chunk's pairs use. Every chunk's are needed before any is packed."""
    if not cells.may_pack:
        return
    words = reinterpret(scores.gpairs, np.int64)
    largest_gradient = largest_hessian = hessian_bits = 0
    for row in range(team.chunk_starts[chunk], team.chunk_starts[chunk + 1]):
        gradient, hessian = _pair_in(words[row])
        largest_gradient = max(largest_gradient, abs(gradient))
        largest_hessian = max(largest_hessian, hessian)
        hessian_bits |= hessian
    extents = advance(cells.extents, chunk * N_EXTENTS)
    extents[_LARGEST_GRADIENT] = largest_gradient
    extents[_LARGEST_HESSIAN] = largest_hessian
    extents[_HESSIAN_BITS] = hessian_bits


@subroutine
def packing_of(team: Team, cells: Cells) -> Packing:
    """The pairs are packed if no run's sums could overflow their fields."""
    largest_gradient = largest_hessian = hessian_bits = 0
    for chunk in range(team.n_chunks):
        extents = advance(cells.extents, chunk * N_EXTENTS)
        largest_gradient = max(largest_gradient, extents[_LARGEST_GRADIENT])
        largest_hessian = max(largest_hessian, extents[_LARGEST_HESSIAN])
        hessian_bits |= extents[_HESSIAN_BITS]
    lowest_bit = max(hessian_bits & -hessian_bits, 1)
    zeros = bit_length(lowest_bit) - 1
    place = RUN_BITS + bit_length(RUN_ROWS * largest_hessian >> zeros)
    fits = place + bit_length(RUN_ROWS * largest_gradient) < _WORD_BITS
    return Packing(cells.may_pack and fits, place, zeros)


@subroutine
def pack(team: Team, cells: Cells, scores: Scores, chunk: int) -> None:
    """Pack a chunk's pairs in place, if they fit. A row that is not counted stays zero."""
    is_packed, place, zeros = packing_of(team, cells)
    if not is_packed:
        return
    words = reinterpret(scores.gpairs, np.int64)
    for row in range(team.chunk_starts[chunk], team.chunk_starts[chunk + 1]):
        gradient, hessian = _pair_in(words[row])
        words[row] = gradient << place | hessian >> zeros << RUN_BITS | min(hessian, 1)


@inlined
def unpack(packing: Packing, sums: Pointer, n_bins: int, table: Pointer, replaces: bool) -> None:
    """Move one feature's packed sums to its bins of a table, in place of theirs or added on."""
    _, place, zeros = packing
    for index in range(n_bins):
        word, sums[index] = sums[index], 0
        hessian = (word & ((1 << place) - 1)) >> RUN_BITS << zeros
        first, second = word >> place, hessian << ROW_BITS | word & RUN_ROWS
        if not replaces:
            first, second = first + table[2 * index], second + table[2 * index + 1]
        table[2 * index], table[2 * index + 1] = first, second


@inlined
def _pair_in(word: int) -> tuple[int, int]:
    """The two int32 items that a word spans."""
    return word << 32 >> 32, word >> 32
