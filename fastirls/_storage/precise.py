"""Sums that cancel, kept as pairs: a leading part and, in the second row, what rounding would have lost."""

from typing import Any

import numpy as np


def precise_product(vector: np.ndarray, matrix: Any) -> np.ndarray:
    """vector @ matrix as a pair, about five digits better than the plain product. The matrix is dense or CSR.

    The leading parts have so few bits that their products add up without rounding (Ozaki and others, 2012).
    """
    bits = (53 - len(vector).bit_length()) // 2
    head = _leading(vector, bits)
    top = _leading(matrix, bits)
    return np.array([head @ top, head @ (matrix - top) + (vector - head) @ matrix])


def add_pairs(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """By Knuth's two-sum."""
    total = one[0] + other[0]
    arrived = total - one[0]
    lost = (one[0] - (total - arrived)) + (other[0] - arrived)
    return np.array([total, lost + one[1] + other[1]])


def _leading(values: Any, bits: int) -> Any:
    """Each column rounded to this many bits of its largest cell."""
    if isinstance(values, np.ndarray):
        return _rounded(values, np.abs(values).max(axis=0, initial=0.0), bits)
    top = values.copy()
    largest = np.zeros(values.shape[1])
    np.maximum.at(largest, top.indices, np.abs(top.data))
    top.data = _rounded(top.data, largest[top.indices], bits)
    return top


def _rounded(values: np.ndarray, largest: np.ndarray, bits: int) -> np.ndarray:
    unit = np.frexp(largest)[1] - bits
    return np.asarray(np.ldexp(np.rint(np.ldexp(values, -unit)), unit))
