"""What the tests of the Numba backend share."""

import sys


def compiled_return_types():
    """Each kernel that this process has compiled or loaded, with each type that it returns."""
    for name, module in list(sys.modules.items()):
        if name.startswith("gputrees.backends.numba."):
            for item in vars(module).values():
                if type(item).__name__ == "CPUDispatcher":
                    yield from ((item, each.return_type) for each in item.nopython_signatures)


def is_only_numbers(kind):
    """Whether a Numba type is nothing, a number, or a plain tuple of numbers."""
    from numba import types

    if isinstance(kind, types.BaseAnonymousTuple):
        return all(map(is_only_numbers, kind))
    return isinstance(kind, types.NoneType | types.Number | types.Boolean)
