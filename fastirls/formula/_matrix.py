"""From the values of the expressions to the columns of X."""

import functools
import itertools
import math
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse
from formulaic import ModelSpec
from formulaic.transforms import C

from .._input.designs import with_labels
from .._input.labels import find_levels
from ._evaluate import Categories, Numbers, Values
from ._expressions import label
from ._mistakes import some
from ._parse import Term

# A multiplier, and expressions whose columns are multiplied. One that is reduced leaves out what the intercept spans.
Block = tuple[float, dict[str, bool]]

_FEWEST_SPARSE_CELLS = 2**20
_MOST_SPARSE_SHARE = 1 / 8  # of the cells that are not zero; above it, the dense passes are faster


class _Columns(NamedTuple):
    """Row i is `rows[codes[i]]`, or `rows[i]` if there are no codes."""

    rows: Any
    codes: np.ndarray | None
    names: list[str]

    def nonzeros_per_row(self) -> float:
        return len(self.names) if self.codes is None else self.rows.nnz / self.rows.shape[0]

    def dense(self) -> np.ndarray:
        return self.rows if self.codes is None else self.rows.toarray()[self.codes]

    def sparse(self) -> Any:
        return scipy.sparse.csr_array(self.rows) if self.codes is None else self.rows[self.codes]


def full_rank_blocks(terms: list[Term], has_intercept: bool, values: dict[str, Values]) -> list[list[Block]]:
    """Code each term so that it spans just what the earlier ones do not: the rule of patsy and formulaic.

    A term spans the product of each subset of its factors, reduced. The new subsets are joined where they can be,
    by "A times reduced B, and A, make A times all of B".
    """
    spanned: set[frozenset[str]] = {frozenset()} if has_intercept else set()
    blocks = []
    for expressions, multiplier in terms:
        choices = [[(each, True), None] if _spans_intercept(values[each]) else [(each, False)] for each in expressions]
        subsets = [dict(filter(None, choice)) for choice in itertools.product(*choices)]
        new = [subset for subset in subsets if frozenset(subset) not in spanned]
        spanned.update(map(frozenset, new))
        blocks.append([(multiplier, parts) for parts in _joined(new)])
    return blocks


def _spans_intercept(values: Values) -> bool:
    return values.spans_intercept if isinstance(values, Categories) else values.redundant is not None


def _joined(subsets: list[dict[str, bool]]) -> list[dict[str, bool]]:
    kept: list[dict[str, bool]] = []
    for subset in sorted(subsets, key=len):
        for smaller in kept:
            extra = [each for each in subset if (each, subset[each]) not in smaller.items()]
            if len(subset) == len(smaller) + 1 and len(extra) == 1 and subset[extra[0]]:
                kept = _joined([*(other for other in kept if other is not smaller), subset | {extra[0]: False}])
                break
        else:
            kept.append(subset)
    return kept


def levels_of(values: Categories, kept: np.ndarray) -> list[Any]:
    """The levels that the expression lists, or else those in the kept rows: sorted, unless they have an order."""
    state: dict[str, Any] = {}
    if values.encoder is not None:
        _encode(values, [], False, state)
    return state.get("categories") or pd.factorize(values.cells[kept], sort=True)[1].tolist()


def as_response(expression: str, values: Categories, kept: np.ndarray) -> pd.Series:
    """A categorical column whose first level is the baseline that the expression states, as a term's would be."""
    levels = levels_of(values, kept)
    codes = np.where(kept, _codes(expression, values.cells, levels, kept), -1)
    is_coded = scipy.sparse.csr_array(_encode(values, levels, True, {}).__wrapped__).toarray().any(axis=1)
    ordered = [levels[k] for k in np.argsort(is_coded, kind="stable")]
    return pd.Series(pd.Categorical.from_codes(codes, levels).reorder_categories(ordered))


def count_columns(block: Block, values: dict[str, Values], levels: dict[str, list[Any]]) -> int:
    """Without building any."""
    sizes = {
        each: len(found.names if isinstance(found := values[each], Numbers) else levels[each]) for each in block[1]
    }
    return math.prod(sizes[each] - reduced for each, reduced in block[1].items())


def build(
    blocks: list[Block], values: dict[str, Values], levels: dict[str, list[Any]], kept: np.ndarray
) -> tuple[Any, list[int]]:
    """X, as a data frame or a `SparseDesign`, and the width of each block. Rows that are not kept have a NaN."""
    used = {each: values[each] for _, block in blocks for each in block}
    levels = {
        each: levels.get(each) or levels_of(found, kept)
        for each, found in used.items()
        if isinstance(found, Categories)
    }
    codes = {each: _codes(each, values[each].cells, known, kept) for each, known in levels.items()}

    @functools.cache
    def columns(expression: str, reduced: bool) -> _Columns:
        found = values[expression]
        if isinstance(found, Categories):
            coding = _encode(found, levels[expression], reduced, {})
            facts = coding.__formulaic_metadata__
            names = [facts.format.format(name=label(expression), field=field) for field in facts.column_names]
            return _Columns(scipy.sparse.csr_array(coding.__wrapped__), codes[expression], names)
        if not reduced:
            return _Columns(found.cells, None, found.names)
        others = [j for j in range(len(found.names)) if j != found.redundant]
        return _Columns(found.cells[:, others], None, [found.names[j] for j in others])

    parts = [[columns(*part) for part in block.items()] for _, block in blocks]
    widths = [math.prod(len(part.names) for part in block) for block in parts]
    # The first part varies fastest, as in R.
    names = [
        ":".join(reversed(choice))
        for block in parts
        for choice in itertools.product(*(part.names for part in reversed(block)))
    ]
    n_nonzero = sum(math.prod(part.nonzeros_per_row() for part in block) for block in parts)
    multipliers = [multiplier for multiplier, _ in blocks]
    if len(kept) * len(names) >= _FEWEST_SPARSE_CELLS and n_nonzero <= _MOST_SPARSE_SHARE * len(names):
        return _sparse_matrix(parts, multipliers, names, kept), widths
    return _dense_matrix(parts, multipliers, widths, names, kept), widths


def _encode(values: Categories, levels: list[Any], reduced: bool, state: dict[str, Any]) -> Any:
    """The contrast matrix, with a row for each level."""
    encoder = values.encoder or C(None).__formulaic_metadata__.encoder
    return encoder(
        pd.Series(pd.Categorical(levels, levels)),
        reduced_rank=reduced,
        drop_rows=[],
        encoder_state=state,
        model_spec=ModelSpec([], output="sparse"),
    )


def _codes(expression: str, cells: pd.Series, levels: list[Any], kept: np.ndarray) -> np.ndarray:
    """Each row's position among the levels; 0 for the rows that are not kept."""
    found, distinct = pd.factorize(cells if kept.all() else cells[kept])
    positions = find_levels(distinct.tolist(), levels)
    if (positions < 0).any():
        unknown = some(distinct[positions < 0].tolist())
        raise ValueError(
            f"{label(expression)} has levels that the fit does not know: {{{unknown}}}; it knows {some(levels)}"
        )
    codes = np.zeros(len(kept), np.int32)
    codes[kept] = positions[found]
    return codes


def _dense_matrix(
    parts: list[list[_Columns]], multipliers: list[float], widths: list[int], names: list[str], kept: np.ndarray
) -> pd.DataFrame:
    X = np.empty((len(kept), len(names)), order="F")
    for block, multiplier, width, stop in zip(parts, multipliers, widths, itertools.accumulate(widths), strict=True):
        product = block[0].dense()
        for part in block[1:]:
            product = np.einsum("ij,ik->ijk", part.dense(), product).reshape(len(X), len(part.names) * product.shape[1])
        np.multiply(product, multiplier, out=X[:, stop - width : stop])
    X[np.flatnonzero(~kept)] = np.nan
    return pd.DataFrame(X, columns=pd.Index(names, object), copy=False)


def _sparse_matrix(parts: list[list[_Columns]], multipliers: list[float], names: list[str], kept: np.ndarray) -> Any:
    products = [functools.reduce(_row_products, (part.sparse() for part in block)) for block in parts]
    scaled = [product * multiplier for product, multiplier in zip(products, multipliers, strict=True)]
    matrix = scipy.sparse.hstack(scaled, format="csr", dtype=np.float64)
    if len(dropped := np.flatnonzero(~kept).astype(np.int32)):
        matrix += scipy.sparse.csr_array((np.full(len(dropped), np.nan), (dropped, 0 * dropped)), matrix.shape)
    return with_labels(matrix, tuple(names))


def _row_products(fast: Any, slow: Any) -> Any:
    """The Kronecker product of each row of `slow` with the same row of `fast`."""
    rows = np.repeat(np.arange(slow.shape[0]), np.diff(slow.indptr))
    copies = fast[rows]  # one for each stored cell of `slow`
    lengths = np.diff(copies.indptr)
    cells = copies.data * np.repeat(slow.data, lengths)
    columns = copies.indices + fast.shape[1] * np.repeat(slow.indices, lengths)
    shape = fast.shape[0], fast.shape[1] * slow.shape[1]
    return scipy.sparse.csr_array((cells, columns, copies.indptr[slow.indptr]), shape)
