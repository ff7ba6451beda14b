"""An X that knows its columns' names without being a data frame."""

from typing import Any

import numpy as np
import scipy.sparse


class SparseDesign(scipy.sparse.csr_array):
    """Anything that SciPy derives from it has no labels."""

    labels: tuple[str, ...] | None = None


class DenseDesign(np.ndarray):
    """The same for NumPy."""

    labels: tuple[str, ...] | None = None


def with_labels(matrix: Any, labels: tuple[str, ...] | None) -> Any:
    design = matrix.view(DenseDesign) if isinstance(matrix, np.ndarray) else SparseDesign(matrix)
    design.labels = labels
    return design
