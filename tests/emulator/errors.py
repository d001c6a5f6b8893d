"""What the emulator raises."""

NOT_INITIALISED, OUT_OF_MEMORY = 3, 2  # CUDA's numbers for them


class OutOfMemoryError(MemoryError):
    """As `cupy.cuda.memory.OutOfMemoryError`."""


class CUDARuntimeError(RuntimeError):
    """As `cupy.cuda.runtime.CUDARuntimeError`."""

    def __init__(self, status: int) -> None:
        super().__init__(f"CUDA error {status}")
        self.status = status


class KernelError(RuntimeError):
    """Work that a GPU would refuse, hang on, or get wrong."""
