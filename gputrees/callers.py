"""Where a warning should point."""

import inspect


def caller_level() -> int:
    """The `stacklevel` of the nearest line outside gputrees, however deep the warning is."""
    frame, level = inspect.currentframe(), 0
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] == "gputrees":
        frame, level = frame.f_back, level + 1
    return level
