"""The one ending. A stage of a fit reports flags, and one table gives each flag its status and its messages."""

import enum
from typing import Any, Final, Literal, NamedTuple

from ._runtime.warnings import ConvergenceWarning, warn

Status = Literal["converged", "out of steps", "broke down", "exact fit", "separated", "too few rows"]

CONVERGED: Final = "converged"
OUT_OF_STEPS: Final = "out of steps"  # `max_iter` came first
BROKE_DOWN: Final = "broke down"  # the data break what the method assumes
EXACT_FIT: Final = "exact fit"  # the rows that are kept have no noise
SEPARATED: Final = "separated"  # the likelihood has no finite maximum
TOO_FEW_ROWS: Final = "too few rows"


class Flag(enum.IntFlag):
    """What a fit may have to report. Compiled code sets their values as bits."""

    NONE = 0
    TOO_FEW_ROWS = enum.auto()
    REFUSED = enum.auto()
    SEPARATED = enum.auto()
    SEPARATED_EFFECTS = enum.auto()
    CONSTANT_RESPONSE = enum.auto()
    OUT_OF_STEPS = enum.auto()
    FAR_FROM_MAJORITY = enum.auto()
    NO_MAJORITY = enum.auto()
    OVER_CONTAMINATION = enum.auto()
    UNDER_TRIMMED = enum.auto()
    LOCAL_MINIMUM = enum.auto()
    MISFIT = enum.auto()
    ILL_CONDITIONED = enum.auto()
    EXACT = enum.auto()
    EXACT_MAJORITY = enum.auto()
    COLLINEAR = enum.auto()
    COLLINEAR_IN_KEPT_ROWS = enum.auto()
    SENTINELS = enum.auto()
    MOSTLY_TIED = enum.auto()
    FLATTENED = enum.auto()
    BETWEEN_MODES = enum.auto()
    RIVAL_FIT = enum.auto()
    RIVAL_REJECTS = enum.auto()
    RIVAL_IF_CORRUPT = enum.auto()
    RIVAL_LEVELS = enum.auto()
    DISTINCT_GROUP = enum.auto()
    DISTINCT_LEVELS = enum.auto()
    LOW_ROWS_REJECTED = enum.auto()
    NO_GAP = enum.auto()
    LIGHT_ROWS_REJECTED = enum.auto()
    TOO_MANY_OUTLIERS = enum.auto()
    GROUP_KEPT = enum.auto()
    EXCESS_VARIANCE = enum.auto()
    CORRELATED_COLUMNS = enum.auto()
    NO_SIGNAL = enum.auto()
    DIVERGED = enum.auto()
    STALLED = enum.auto()
    PLATEAU = enum.auto()
    TIED_COMPONENTS = enum.auto()
    SINGULAR = enum.auto()
    GROUP_CUT = enum.auto()
    EMPTY_LIST = enum.auto()
    LIST_INCOMPLETE = enum.auto()
    ON_BOUNDARY = enum.auto()
    NO_SPARSE_SOLUTION = enum.auto()
    WEAK_INSTRUMENTS = enum.auto()
    NO_CURVE = enum.auto()
    STRETCH_REJECTED = enum.auto()
    UNIDENTIFIED = enum.auto()
    WEAK_RELATION = enum.auto()
    RIVAL_OUTLIERS = enum.auto()
    PATH_CUT = enum.auto()
    SKEWED_TAIL = enum.auto()
    NO_COLUMNS = enum.auto()
    STUCK = enum.auto()
    OTHER = enum.auto()


class Entry(NamedTuple):
    status: Status | None  # None leaves the status as it is
    summary: str  # for the fits of a batch that have this flag; if empty, the first one's message
    message: str  # for one fit, with its facts filled in


_BROKE = "broke down: the data break what the solver assumes"
_RAISE = "if you stated one, try a contamination above {bound:g}"
_SEPARATED = "separated: the likelihood has no finite maximum"
_TIED = "many responses have the same value, which may have flattened the fit"
_AMBIGUOUS = "ambiguous: a very different model explains the rows about as well"
_GROUP = "a distinct group of rows is rejected, which may be valid"

# The first flag in this order that has a status decides it.
ENDINGS = {
    Flag.TOO_FEW_ROWS: Entry(TOO_FEW_ROWS, "too few rows, so their params are NaN", ""),
    Flag.REFUSED: Entry(BROKE_DOWN, "", "refused by the solver, so their params are NaN; the first: {error}"),
    Flag.SEPARATED: Entry(
        SEPARATED,
        _SEPARATED,
        "separation: the columns {columns} of X {outcome}, so the likelihood has no maximum and their coefficients "
        "run off to infinity; drop or merge those columns or their rows, or fit with a penalty such as l2=1",
    ),
    Flag.SEPARATED_EFFECTS: Entry(
        SEPARATED,
        _SEPARATED,
        "separation: the absorbed effects {outcome}, so some run off to infinity; merge or drop small levels",
    ),
    Flag.CONSTANT_RESPONSE: Entry(
        SEPARATED,
        _SEPARATED,
        "separation: y has the same value in all rows that are kept, so the intercept runs off to infinity",
    ),
    Flag.OUT_OF_STEPS: Entry(
        OUT_OF_STEPS,
        "no convergence; raise max_iter or tol",
        "no convergence in max_iter={max_iter} iterations; {advice}",
    ),
    Flag.TIED_COMPONENTS: Entry(
        OUT_OF_STEPS, "", "the components did not converge, as their variances nearly tie; try fewer"
    ),
    Flag.FAR_FROM_MAJORITY: Entry(
        BROKE_DOWN,
        _BROKE,
        "{solver} has broken down: most rows fit another model far better; use robust_regression or mm_regression",
    ),
    Flag.NO_MAJORITY: Entry(
        BROKE_DOWN,
        _BROKE,
        "{solver} has broken down: it rejects {share:.0%} of the rows, and no model fits a majority; "
        "list_regression finds the models that have smaller shares",
    ),
    Flag.STUCK: Entry(
        BROKE_DOWN,
        _BROKE,
        "curve_fit is stuck short of a minimum: no step along its derivatives improves the fit; check jac, give "
        "bounds within which f is finite, or make f smooth in its parameters",
    ),
    Flag.NO_CURVE: Entry(
        BROKE_DOWN,
        _BROKE,
        "curve_fit has broken down: it rejects {share:.0%} of the rows, and found no curve that fits a majority; "
        "check f, and give a better p0",
    ),
    Flag.OVER_CONTAMINATION: Entry(
        BROKE_DOWN,
        _BROKE,
        "about {share:.0%} of the rows seem corrupt, but contamination is {contamination:g}; raise it, or if the model "
        "may merely fit badly, leave it out",
    ),
    Flag.UNDER_TRIMMED: Entry(
        BROKE_DOWN,
        _BROKE,
        "{solver} has broken down, and keeps gross outliers: about {share:.0%} of the rows are outliers, but "
        "contamination is {contamination:g}; try contamination={advised:.2f}, or use robust_regression",
    ),
    Flag.LOCAL_MINIMUM: Entry(
        BROKE_DOWN,
        _BROKE,
        "{solver} has broken down, and keeps gross outliers: it is stuck in a local minimum, as bad leverage points "
        "can leave it; pass init, or use robust_regression",
    ),
    Flag.MISFIT: Entry(
        BROKE_DOWN,
        _BROKE,
        "the model does not seem to describe most of the rows, so the fit cannot be trusted; check the family, the "
        "offset and the columns, and if y is mostly zeros fit whether it is 0 and the other rows apart",
    ),
    Flag.ILL_CONDITIONED: Entry(
        BROKE_DOWN, _BROKE, "A is too ill-conditioned to meet A x = b to tol; rescale its columns, or raise tol"
    ),
    Flag.TOO_MANY_OUTLIERS: Entry(
        BROKE_DOWN,
        "",
        "{n_outliers} of {n_rows} rows, with {share:.1%} of the weight, are outliers, unless the inliers themselves "
        f"have heavy tails or fall into groups; {_RAISE}",
    ),
    Flag.GROUP_KEPT: Entry(
        BROKE_DOWN, "", f"too many rows lie apart in groups, so some were kept and are part of the fit; {_RAISE}"
    ),
    Flag.EXCESS_VARIANCE: Entry(
        BROKE_DOWN,
        "",
        "the rows that are left still have too much variance in one direction; check the inliers' variance or "
        f"covariance, which is taken for spherical if none is given, and {_RAISE}",
    ),
    Flag.CORRELATED_COLUMNS: Entry(
        BROKE_DOWN,
        "",
        "the rows that are left still have correlated columns, which the inliers must not, so only groups that lie "
        f"apart were removed; {_RAISE}",
    ),
    Flag.NO_SIGNAL: Entry(
        BROKE_DOWN,
        "",
        "the fit leaves residuals {scale:.2g} times the size of y; unless the noise is that large, raise rank or a "
        "stated contamination, take more measurements, or check that the matrix is positive semidefinite",
    ),
    Flag.DIVERGED: Entry(BROKE_DOWN, "", "the descent diverges; {shorter_steps}"),
    Flag.STALLED: Entry(
        BROKE_DOWN, "", "no step lowers the gradient; check that gradients are those of a loss that has a minimum"
    ),
    Flag.PLATEAU: Entry(
        BROKE_DOWN,
        "",
        "the descent ran onto a plateau, where the rows that it kept no longer determine x; start nearer the minimum, "
        "or lower contamination if a few valid rows carry a parameter",
    ),
    Flag.SINGULAR: Entry(
        EXACT_FIT,
        "",
        "{columns} of X: constant or collinear in the {n_kept} rows that are kept; they lie on a hyperplane, so the "
        "covariance is singular, of rank {rank}",
    ),
    Flag.EXACT: Entry(EXACT_FIT, "", ""),
    Flag.EXACT_MAJORITY: Entry(
        None,
        "exact fit: most rows lie on the fit or have the same value, and all others are rejected",
        "exact fit: {n_kept} of {n_rows} rows lie on the fit, so its scale is 0 and the other {n_rejected} are "
        "rejected however near they are{ties}",
    ),
    Flag.COLLINEAR: Entry(
        None,
        "constant or collinear columns of X, whose coefficients are set to 0",
        "{columns} of X: constant or collinear with {others}{cause}; coefficient set to 0",
    ),
    Flag.COLLINEAR_IN_KEPT_ROWS: Entry(
        None, "", "{columns} of X: constant or collinear in the rows that the fit keeps; coefficient unreliable"
    ),
    Flag.SENTINELS: Entry(
        None,
        "",
        "{columns} of X: what looks like a missing-value code lies far beyond all other values, in {n_rows} of the "
        "rows; {solver} cannot resist such rows, and leaves them out",
    ),
    Flag.MOSTLY_TIED: Entry(
        None,
        _TIED,
        "{share:.0%} of the responses have the same value, {value:g}, and a fit to the majority can hardly tell "
        "the others from outliers. For labels, counts or amounts with many zeros use glm or robust_glm; for the rows "
        "beyond that value use quantile_regression at a quantile that reaches them",
    ),
    Flag.FLATTENED: Entry(
        None,
        _TIED,
        "about {share:.0%} of the responses have the same value, {value:g}, and they make up most of the rows "
        "nearest to the fit, which they may have flattened; robust_regression allows for such a point mass",
    ),
    Flag.BETWEEN_MODES: Entry(
        None,
        _AMBIGUOUS,
        "{solver} lies far from most responses, since others draw it away; robust_regression finds their mode",
    ),
    Flag.RIVAL_FIT: Entry(
        None,
        _AMBIGUOUS,
        "the fit is ambiguous: params of about {params} explain half of the rows as well or better; "
        "list_regression finds every model that has a given share of the rows",
    ),
    Flag.RIVAL_REJECTS: Entry(
        None,
        _AMBIGUOUS,
        "the fit is ambiguous: it takes the largest residuals for noise, but rejecting them gives params of about "
        "{params}; if you know that rows are corrupt, pass contamination",
    ),
    Flag.RIVAL_IF_CORRUPT: Entry(
        None,
        _AMBIGUOUS,
        "a quite different fit is likelier if some responses are corrupt, but the data cannot tell that from a "
        "model that fits badly, so they are kept; if rows are corrupt, pass contamination= with an upper bound "
        "on their share",
    ),
    Flag.LOW_ROWS_REJECTED: Entry(
        None,
        "",
        "the fit rejects {share:.0%} of the rows, whose y is far too low for it; if they are valid, as excess "
        "zeros often are, fit them apart, transform skewed columns, or use glm",
    ),
    Flag.RIVAL_LEVELS: Entry(
        None, _AMBIGUOUS, "as many rows support another fit for {levels}; the data cannot say which is right"
    ),
    Flag.DISTINCT_GROUP: Entry(
        None,
        _GROUP,
        "the fit rejects a distinct group, {share:.0%} of the rows, which {traits}; check their units, or if they "
        "are valid, add a column for the group or transform skewed columns",
    ),
    Flag.DISTINCT_LEVELS: Entry(
        None,
        _GROUP,
        "the fit rejects a distinct group, {share:.0%} of the rows, which gather in {n_lost} of the {n_levels} levels "
        "of {factor}, such as {levels}; those levels may be valid, with other slopes or more noise, and then need an "
        "interaction, a transformed y or precision weights",
    ),
    Flag.NO_GAP: Entry(
        None,
        "",
        "the fit rejects {share:.0%} of the rows, with no gap between them and the rest, so they may be valid; "
        "if the noise differs between levels, transform y, pass precision weights, or use robust_regression",
    ),
    Flag.LIGHT_ROWS_REJECTED: Entry(
        None,
        "",
        "the fit takes sample_weight for numbers of rows, and rejects {share:.0%} of the rows, mostly those of low "
        "weight; if the weights are 1 / variance, pass weight_type='precision'",
    ),
    Flag.GROUP_CUT: Entry(
        None,
        "",
        "{share:.0%} of the rows lie apart and were cut, and in {column} their median is {median:.4g}, against "
        "{centre:.4g} for the others; if they are a natural group, fit the groups one by one, or try a contamination "
        "below its share; if they are a long tail, take logarithms",
    ),
    Flag.EMPTY_LIST: Entry(
        None, "", "no {kind} stands out that holds {min_share:.0%} of the rows; try a smaller min_share"
    ),
    Flag.LIST_INCOMPLETE: Entry(
        None,
        "",
        "{unexplained:.0%} of the rows follow no clear model, and with so many columns the search may miss one "
        "that has under {missed:.0%} of the rows; raise effort, or keep fewer columns",
    ),
    Flag.ON_BOUNDARY: Entry(
        None,
        "",
        "the maximum lies on the boundary: some fitted means are at the end of the range that the "
        "{link} link allows, so the standard errors do not hold; try the default link",
    ),
    Flag.NO_SPARSE_SOLUTION: Entry(
        None,
        "",
        "no sparse solution was found: this one has a non-zero for each of the {rank} independent "
        "equations, as any b would give; {hint}use more equations, or raise tol if b has noise",
    ),
    Flag.WEAK_INSTRUMENTS: Entry(
        None,
        "",
        "the instruments are weak: the first stage's F is {statistic:.3g} for {name!r}, which is under 10, so the "
        "estimate leans towards least squares and its intervals may not cover",
    ),
    Flag.STRETCH_REJECTED: Entry(
        None,
        "",
        "the fit rejects a stretch of {length} neighbouring rows, {place}; if they are valid, f lacks a feature "
        "there, or p0 is too far from it",
    ),
    Flag.UNIDENTIFIED: Entry(
        None,
        "",
        "the data do not determine {names}: at this fit the derivatives of f by them are 0 or collinear, so their "
        "errors are NaN; remove a parameter from f, or give a better p0",
    ),
    Flag.WEAK_RELATION: Entry(
        None,
        "x and y are barely related, so the slope's interval may not cover",
        "x and y are barely related{aside}: the F of their correlation is {statistic:.3g}, which is under 10, so the "
        "slope may be far off and its interval may not cover; measure over a wider range",
    ),
    Flag.RIVAL_OUTLIERS: Entry(
        None,
        _AMBIGUOUS,
        "the fit is ambiguous: quite another choice of outliers explains the rows about as well; look at plot.fit",
    ),
    Flag.PATH_CUT: Entry(
        None,
        "",
        "the path ends at its limit of {limit} non-zero coefficients, and a smaller l1 may predict better; "
        "drop columns, or lower l2",
    ),
    Flag.NO_COLUMNS: Entry(
        None,
        "",
        "the columns predict next to nothing of y; with more columns than rows, outliers such as flipped signs can "
        "hide them and pass for noise, so keep fewer columns or add rows",
    ),
    Flag.SKEWED_TAIL: Entry(
        None,
        _GROUP,
        "the fit rejects {share:.0%} of the rows, which trail into the rest; if y is skewed, or its noise grows with "
        "it, they may be valid, so fit its logarithm or root",
    ),
    Flag.OTHER: Entry(None, "", ""),  # a warning that is not in this table, such as one about the input
}


def status_of(flags: int) -> Status:
    if not flags:
        return CONVERGED
    return next((entry.status for flag, entry in ENDINGS.items() if entry.status and flags & flag.value), CONVERGED)


def has_converged(flags: int) -> bool:
    return status_of(flags) in (CONVERGED, EXACT_FIT)


def ending(flags: int) -> dict[str, Any]:
    """The fields of any result that say how its fit ended."""
    return {"status": status_of(flags), "converged": has_converged(flags)}


def announce(flag: Flag, **facts: Any) -> Flag:
    """Warn of this flag, and return it. It is a `ConvergenceWarning` if the fit has not converged."""
    warn(ENDINGS[flag].message.format(**facts), UserWarning if has_converged(flag) else ConvergenceWarning, flag)
    return flag
