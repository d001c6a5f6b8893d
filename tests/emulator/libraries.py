"""Stand-ins for PyTorch's, JAX's and CuPy's sparse arrays, which refuse what the real ones do."""

from types import SimpleNamespace
from typing import Any

from scipy import sparse

from tests.emulator.arrays import DeviceArray
from tests.emulator.cupy import CUPY


class _Foreign:
    """Another library's view of an emulated array."""

    def __init__(self, inner: DeviceArray) -> None:
        self.inner, self.ndim, self.shape = inner, inner.ndim, inner.shape

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.inner.__dlpack_device__()


class Tensor(_Foreign):
    """As `torch.Tensor` before 2.9: no array API namespace, and no DLPack export to the host."""

    requires_grad = False

    def requires_grad_(self) -> "Tensor":
        self.requires_grad = True
        return self

    def detach(self) -> "Tensor":
        return Tensor(self.inner)

    def cpu(self) -> SimpleNamespace:
        if self.requires_grad:
            raise RuntimeError("Can't call numpy() on Tensor that requires grad.")
        return SimpleNamespace(numpy=self.inner.get)


class JaxArray(_Foreign):
    """As `jax.Array`, which takes only compact strides."""

    def __init__(self, inner: DeviceArray) -> None:
        if not inner.flags.c_contiguous:
            raise RuntimeError("Only DLPack tensors with trivial (compact) striding are supported")
        super().__init__(inner)

    def __array_namespace__(self) -> SimpleNamespace:
        return JAX_NUMPY

    def __dlpack__(self, **options: Any) -> Any:
        return self.inner.__dlpack__(**options)


class SparseArray:
    """As `cupyx.scipy.sparse.sparray`, which is no `spmatrix`."""

    def __init__(self, host: Any) -> None:
        self.get, self.data, self.shape = host.copy, CUPY.asarray(host.data), host.shape


class SparseMatrix(SparseArray):
    """As `cupyx.scipy.sparse.spmatrix`."""


CUPYX_SPARSE = SimpleNamespace(
    spmatrix=SparseMatrix,
    issparse=lambda data: isinstance(data, SparseArray),
    csr_matrix=lambda host: SparseMatrix(sparse.csr_matrix(host)),
    csc_matrix=lambda host: SparseMatrix(sparse.csc_matrix(host)),
    csr_array=lambda host: SparseArray(sparse.csr_array(host)),
    csc_array=lambda host: SparseArray(sparse.csc_array(host)),
)
TORCH = SimpleNamespace(Tensor=Tensor, from_dlpack=Tensor)
JAX_NUMPY = SimpleNamespace(from_dlpack=JaxArray)
