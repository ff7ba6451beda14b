"""From the fit of a table that holds all rows to the user's params, their errors and the outliers."""

from typing import NamedTuple

import numpy as np

from ..._ending import Flag
from ..._runtime.jit import borrowing, helper, kernel
from ..._stats.scales import ROUNDING
from ...kernels._linalg import cholesky, copy, dot, factorise, fill_gram, total_of
from ...kernels._passes.squares import explained_sums
from .sandwich import Kind, classical_root, sandwich_root
from .table import Block, ErrorModel, Models, Record, RowFit, Stage, Table, record_errors, refit, unpack

SURE_SHARE = 0.55  # a level that keeps more of its rows cannot have a larger rival, with a margin for chance
NOISY_LOSS = 0.125  # of a level's rows, beyond the usual share: what is cut from noise of 1.7 scales
_CLEAR = 1e3  # a residual is rounding, or this many times larger; between, the passes over all rows decide


class Estimates(NamedTuple):
    """For each table, as in `Inference`. They begin as NaN."""

    params: np.ndarray
    stderr: np.ndarray
    test_stderr: np.ndarray
    roots: np.ndarray  # (k, 2, P + 1, P): `root` and `second_root`, transposed

    @classmethod
    def empty(cls, n_tables: int, n_params: int) -> "Estimates":
        numbers = np.full((3, n_tables, n_params), np.nan)
        return cls(numbers[0], numbers[1], numbers[2], np.zeros((n_tables, 2, n_params + 1, n_params)))


@kernel
def r_squared(sums: np.ndarray, is_centred: bool) -> float:
    """From `explained_sums`."""
    total, first, second, left = sums
    spread = second - first**2 / total * is_centred
    return float(1 - left / spread) if spread > 0 else np.nan


@borrowing
def _fill_params(model: np.ndarray, facts: Record, basis: np.ndarray, params: np.ndarray) -> float:
    """Returns the size under which a typical row's residual is only the rounding of its terms."""
    terms = abs(facts.origin) + facts.spread
    for j in range(len(params)):
        params[j] = dot(model, basis[j]) * facts.spread + facts.origin * basis[j, 0]
        terms += basis[len(params), j] * abs(params[j])
    return float(ROUNDING * terms / facts.spread)


@borrowing
def _fit_exactly(table: Table, rows: RowFit, model: np.ndarray, facts: Record, rounding: float) -> bool:
    """Least squares on the rows whose residual is only rounding. Returns whether those are a clear majority."""
    tolerance = 16 * max(rounding, table.rounding)
    for i in range(len(table.y)):
        rows.weights[i] = abs(rows.residuals[i]) <= _CLEAR * tolerance * (1 + abs(table.y[i]))
        rows.trust[i] = rows.weights[i]
        rows.outliers[i] = 1 - rows.weights[i]
    is_unique = refit(table, rows.weights, model, rows.residuals)
    n_unclear = 0
    for i in range(len(table.y)):
        n_unclear += rows.weights[i] * abs(rows.residuals[i]) > tolerance * (1 + abs(table.y[i]))
    n_kept = dot(table.counts, rows.weights)
    record_errors(facts, ErrorModel(rounding, n_kept, n_kept - len(model), n_kept - len(model), rounding, 0.0))
    facts.scale = 0.0
    facts.is_trimmed = True
    facts.findings |= Flag.EXACT.value | Flag.EXACT_MAJORITY.value * (total_of(rows.outliers) > 0)
    return is_unique and n_unclear == 0 and n_kept > table.total / 2


@borrowing
def _has_thin_direction(table: Table, rejected: np.ndarray, share: float, work: np.ndarray, lower: np.ndarray) -> bool:
    """Whether, in some direction, the kept rows hold under this share of all rows' spread."""
    for i in range(len(work)):
        work[i] = table.counts[i] * (1 - rejected[i] - share) / table.total
    fill_gram(table.Z, work, lower)
    return cholesky(lower) < len(lower)


@helper
def note_noisy_level(table: Table, is_far: np.ndarray, facts: Record) -> None:
    """Whether the rows beyond 2.5 scales may gather in a level. `_inference/noisy_levels.py` then looks closer."""
    p, m = table.Z.shape
    share = 1 - dot(table.counts, is_far) / table.total - NOISY_LOSS
    facts.has_noisy_level = facts.has_levels and _has_thin_direction(
        table, is_far, share, np.empty(m), np.empty((p, p))
    )


@borrowing
def _to_params(root: np.ndarray, facts: Record, basis: np.ndarray, out: np.ndarray, stderr: np.ndarray) -> bool:
    """Fill `out` with a root of the covariance of params, over the noise. Returns whether it is finite."""
    for j in range(len(stderr)):
        squares = 0.0
        for a in range(len(root)):
            out[a, j] = dot(root[a], basis[j]) / facts.noise
            squares += out[a, j] * out[a, j]
        if not squares < np.inf:
            return False
        stderr[j] = np.sqrt(squares) * facts.noise * facts.spread if basis[len(stderr), j] > 0 else np.nan
    return True


@helper
def _infer(
    table: Table,
    rows: RowFit,
    models: Models,
    facts: Record,
    kind: int,
    lower: np.ndarray,
    basis: np.ndarray,
    roots: np.ndarray,
    stderr: np.ndarray,
    test_stderr: np.ndarray,
) -> bool:
    """Returns False if the errors need the general sandwich."""
    p = len(lower)
    root = np.zeros((p + 1, p))
    if kind == Kind.classical or kind == Kind.sandwich:
        out = roots[int(kind == Kind.sandwich)]
        if not (classical_root(table, rows, facts, lower, root) and _to_params(root, facts, basis, out, test_stderr)):
            return False
    if kind == Kind.classical:
        copy(test_stderr, stderr)
        return True
    copy(models.shift, root[p])
    is_done = sandwich_root(table, rows, models, facts, kind, lower, root)
    is_done = is_done and _to_params(root, facts, basis, roots[0], stderr)
    for j in range(len(stderr)):
        test_stderr[j] = test_stderr[j] if test_stderr[j] > stderr[j] else stderr[j]
    return is_done


@kernel
def conclude(
    block: Block,
    kinds: tuple[int, int],
    can_lose_levels: bool,
    has_one_scale: bool,
    may_go_on: bool,
    estimates: Estimates,
    outliers: np.ndarray,
) -> None:
    """Fill the estimates, and mark the `outliers` among the responses. Or else say which stage a table still needs.

    With `may_go_on`, the fits that ran out of steps are to be refined. `kinds` are those of the errors for counts,
    and for fractional weights.
    """
    for k in range(len(block.facts) - 1, -1, -1):  # so that among windows, a row is judged by the first that has it
        facts = block.facts[k]
        if may_go_on and facts.findings & Flag.OUT_OF_STEPS.value:
            facts.needs = Stage.REFINE.value
        if facts.needs:
            continue
        table, rows, models = unpack(block, k)
        p, m = table.Z.shape
        basis = block.bases[k]
        lower = np.empty((p, p))
        counted = np.empty(m)
        rounding = _fill_params(models.fit, facts, basis, estimates.params[k])
        if facts.scale <= max(4 * rounding, table.rounding):
            is_final = _fit_exactly(table, rows, models.fit, facts, rounding)
            _fill_params(models.fit, facts, basis, estimates.params[k])
        else:
            is_final = facts.scale > _CLEAR * max(rounding, table.rounding / 10)
        if (
            can_lose_levels
            and facts.has_levels
            and _has_thin_direction(table, rows.outliers, SURE_SHARE, counted, lower)
        ):
            is_final = False
        if can_lose_levels and has_one_scale:
            note_noisy_level(table, rows.outliers, facts)
        facts.needs = Stage.INFER.value * facts.has_noisy_level
        for i in range(m):
            counted[i] = table.counts[i] * rows.weights[i]
        if not (is_final and rounding < np.inf and factorise(table.Z, counted, lower) == p):
            facts.needs = Stage.REFINE.value
            continue

        for i in range(m):
            counted[i] = table.counts[i] * rows.trust[i]
            outliers[np.uint64(np.int64(rows.positions[i]))] = rows.outliers[i] > 0
        if not facts.has_own_r_squared:
            sums = explained_sums(table.y, rows.residuals, counted, 0.0, 1.0, 0, m)
            facts.r_squared = r_squared(sums, table.has_constant)
        kind = kinds[int(facts.has_fractions)] if facts.scale else Kind.classical.value
        if not (facts.n_kept > p and facts.noise > 0):
            facts.noise = np.nan
        elif not _infer(
            table, rows, models, facts, kind, lower, basis,
            estimates.roots[k], estimates.stderr[k], estimates.test_stderr[k],
        ):  # fmt: skip
            facts.needs = Stage.INFER.value
