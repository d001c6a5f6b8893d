"""Whether a prediction under "auto" is quicker in NumPy than by loading kernels first.

NumPy gives the same bits at once, where kernels take from a moment to some seconds to load or
compile. So NumPy answers until its work adds up to about that, and from then on the kernels do.
Work is counted in *walks*, each of one row down one tree, which take NumPy about half a µs.
"""

import math
import sys

_WALKS_BEFORE_IMPORT = 2_000_000  # about what importing Numba and loading a kernel take
_WALKS_AFTER_IMPORT = 50_000  # and what is left of that after a fit
_CALL_WALKS, _TREE_WALKS = 1000, 10  # NumPy's overhead for a call, and for each of its trees
_IMPORTED = ("gputrees.backends.numba.backend", "gputrees.backends.cuda.backend")


class Warming:
    """A process's account. Threads that race for it only shift the moment of the change."""

    def __init__(self) -> None:
        self._walks = 0.0

    @property
    def is_over(self) -> bool:
        """Whether kernels have predicted, or are about to."""
        return self._walks == math.inf

    def end(self) -> None:
        """Leave all further predictions to the kernels."""
        self._walks = math.inf

    def takes(self, n_rows: int, n_trees: int) -> bool:
        """Whether NumPy is to make this prediction, which is then counted."""
        self._walks += _CALL_WALKS + (n_rows + _TREE_WALKS) * n_trees
        is_imported = any(name in sys.modules for name in _IMPORTED)
        return self._walks <= (_WALKS_AFTER_IMPORT if is_imported else _WALKS_BEFORE_IMPORT)


WARMING = Warming()
