"""A covariance matrix in model.json: as nested lists or, if it is large, in low rank.

The low-rank form keeps the extreme eigenvalues of the correlation matrix. The others, which are
the most alike, are replaced by their geometric mean.
"""

from typing import Any

import numpy as np

from logitflow.stats.arrays import FloatArray

_MAX_ENTRY_COUNT = 160_000  # of a matrix, or of its eigenvectors
_EIGENVECTOR_DECIMAL_COUNT = 5


def encode_covariance(covariance: FloatArray) -> Any:
    if covariance.size <= _MAX_ENTRY_COUNT:
        return covariance.tolist()
    sds = np.sqrt(covariance.diagonal().clip(0))
    varying = np.flatnonzero(sds)
    correlations = covariance[np.ix_(varying, varying)] / sds[varying] / sds[varying, None]
    eigenvalues, eigenvectors = np.linalg.eigh(correlations)
    eigenvalues = eigenvalues.clip(1e-12)

    rank = min(_MAX_ENTRY_COUNT // len(covariance), len(varying) - 1)
    bulk_size = len(varying) - rank
    bulk_start = int(np.argmin(eigenvalues[bulk_size - 1 :] / eigenvalues[: rank + 1]))
    bulk = slice(bulk_start, bulk_start + bulk_size)
    return {
        "sds": sds.tolist(),
        "other_eigenvalue": float(np.exp(np.log(eigenvalues[bulk]).mean())),
        "eigenvalues": np.delete(eigenvalues, bulk).tolist(),
        "eigenvectors": np.delete(eigenvectors.T, bulk, 0)
        .round(_EIGENVECTOR_DECIMAL_COUNT)
        .tolist(),
    }


def decode_covariance(content: Any) -> FloatArray:
    if not isinstance(content, dict):
        return np.array(content, dtype=float)
    sds, other_eigenvalue = np.array(content["sds"], dtype=float), content["other_eigenvalue"]
    # Orthonormal again after their rounding, so that the matrix stays positive definite.
    eigenvectors = np.zeros((len(sds), len(content["eigenvalues"])))
    eigenvectors[sds > 0] = np.linalg.qr(np.array(content["eigenvectors"], dtype=float).T).Q
    correlations = (
        eigenvectors * (np.array(content["eigenvalues"]) - other_eigenvalue) @ eigenvectors.T
    )
    correlations[np.diag_indices(len(sds))] += other_eigenvalue
    return correlations * sds * sds[:, None]
