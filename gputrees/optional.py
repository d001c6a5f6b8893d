"""Dependencies that only some features need."""

from importlib import import_module
from types import ModuleType


def require(module: str, extra: str) -> ModuleType:
    """Import `module`, or raise an ImportError that says how to install the `extra` with it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise ImportError(
            f"This needs {module}, which comes with gputrees[{extra}]. Install it from a "
            f'checkout of gputrees with: pip install ".[{extra}]"'
        ) from error
