"""A spectral embedding of the graph whose edges are proximities.

With M the rows × leaves memberships, the graph is W = M Mᵀ, which is never formed. Its degrees
are d = W 1, and the coordinates are the leading eigenvectors of D⁻¹ W after the constant one.
Any row is placed by one step of that operator: at the mean of the training rows that share its
leaves. So a leaf needs only the sum of its rows' coordinates, and their number.
"""

import warnings

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import lobpcg
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.extmath import svd_flip

_SPARE_VECTORS = 3  # a wider block converges sooner when eigenvalues lie close together
_MIN_ROWS_PER_VECTOR = 10  # with fewer, LOBPCG has no room to search in
_TOLERANCE = 1e-7
_USABLE_RESIDUAL = 1e-4
_MAX_ITERATIONS = 1000


def leaf_coordinates(
    members: sparse.csr_array, n_components: int, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """float64 (leaves, components + 1): each leaf's sums, then its size; and the eigenvalues."""
    members = members.astype(np.float64)
    sizes = members.sum(axis=0)
    degrees = members @ sizes
    scales, constant = degrees[:, None] ** -0.5, np.sqrt(degrees / degrees.sum())[:, None]

    def normalised_graph(vectors: np.ndarray) -> np.ndarray:
        """D^−½ W D^−½ times some columns, with the known leading eigenvector moved to last."""
        product = scales * (members @ (members.T @ (scales * vectors)))
        return product - 2 * constant * (constant.T @ vectors)

    n_rows, n_vectors = len(degrees), n_components + _SPARE_VECTORS
    if n_rows < _MIN_ROWS_PER_VECTOR * n_vectors:
        values, vectors = np.linalg.eigh(normalised_graph(np.eye(n_rows)))
    else:
        start = np.random.default_rng(seed).standard_normal((n_rows, n_vectors))
        with warnings.catch_warnings():  # it warns of the spare vectors too
            warnings.simplefilter("ignore", UserWarning)
            values, vectors = lobpcg(
                normalised_graph, start, tol=_TOLERANCE, maxiter=_MAX_ITERATIONS
            )
    leading = np.argsort(-values)[:n_components]
    values, vectors = values[leading], svd_flip(vectors[:, leading], None)[0]
    if (
        np.linalg.norm(normalised_graph(vectors) - vectors * values, axis=0).max()
        > _USABLE_RESIDUAL
    ):
        message = "The embedding has not converged. A larger min_samples_leaf usually helps."
        warnings.warn(message, ConvergenceWarning, stacklevel=3)
    coordinates = vectors / constant  # of unit variance, with rows weighted by degree
    return np.column_stack([members.T @ coordinates, sizes]), values
