"""The one sandwich: from a solver's estimating equations to the uncertainty of the user's parameters.

With the bread B = sum(curvature * x x') and a meat M, the covariance is inv(B) M inv(B). With absorbed effects,
x is demeaned.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.linalg import blas, lapack

from ..._input.labels import joint_codes
from ..._runtime.lazy import Lazy
from ..._stats.scales import weighted_norm
from ..._storage.resident import is_resident
from .._linalg.weighted_solve import Factor
from .._model.problem import Problem
from .._model.study import default_cov_type
from .._sample.sandwich import LONE, ON_FIT, huber_spread
from .basis import as_models, factor_weighted, params_root, rotated_gram, square_root, where_present
from .bootstrap import bootstrap_root
from .caveats import degenerate_variance, unequal_noise
from .cluster_leverage import Corrected, corrected, nested_factors
from .equations import Classical, Equations, Index, Nuisance, RowScores
from .intervals import Inference, row_norms
from .meat import Terms, autocorrelated, clustered, independent, n_clusters
from .noisy_levels import noisy_levels_root
from .sample_size import sufficient_sample

PENALISED = "a penalty biases the coefficients towards 0, so intervals around them would not cover; fit without it"

_LEVERAGE_POWERS = {"HC2": 1, "HC3": 2}  # of 1 - h, which divides a row's squared score
_FLAT = 1e-9  # a curvature under this share of the weight is none
_MOST_HIDDEN = 0.25  # of a variance; were more hidden, a 95% interval would miss over 9%
_MOST_SAMPLED_DISTORTION = 2.5  # between a sample's bread and the factor of all rows; chance alone gives 1.5


def infer(problem: Problem, equations: Equations) -> Inference | str:
    """The errors that the problem's study asks for, or the reason why there are none."""
    study = problem.study
    n_params = problem.n_params
    n_kept = problem.total if equations.n_kept is None else equations.n_kept
    if not n_kept > n_params:
        return f"its {n_params} parameters use up the rows that it keeps, and leave none to show the noise"
    if study.knows_noise:
        freedom = np.inf if study.cov_type in (None, "classical") else equations.freedom
        equations = equations._replace(noise=1.0, classical=Classical(1.0), freedom=freedom, noise_freedom=np.inf)
    kind = _kind(problem, equations)
    noise = equations.noise
    freedom = n_kept - n_params if equations.freedom is None else equations.freedom
    noise_freedom = freedom if equations.noise_freedom is None else max(equations.noise_freedom, min(freedom, 1.0))
    if noise == 0:  # the noise of an exact fit is rounding, so that its p-values tell a coefficient from that too
        kind = "classical"
        noise = problem.rounding_level(equations.model)
        equations = equations._replace(classical=Classical(noise))
    elif study.clusters:
        freedom += n_params - _unnested_params(problem)
        freedom = min(freedom, *(n_clusters(problem, labels.codes) - 1 for labels in study.clusters))
        if freedom < 1:
            return "the rows that it keeps lie in one cluster"
    elif study.n_periods:
        freedom = min(freedom, study.n_periods - 1)
    if kind == "bootstrap" and equations.refit is None:
        return "this solver has no bootstrap"

    root = None
    second_root = None
    is_sampled = False
    freedoms = None
    degenerate = None
    if kind == "classical" and equations.classical and (factor := equations.classical.factor or equations.factor):
        root = params_root(problem, factor, factor.root * equations.classical.spread)
    elif equations.rough_factor is not None and kind == equations.default_cov_type and study.cov_type is None:
        root = _sampled_root(problem, equations, equations.rough_factor)
        is_sampled = root is not None
    if root is None:
        sandwich = _Sandwich(problem, equations, n_kept)
        root = sandwich.classical_root() if kind == "classical" else sandwich.root(kind)
        second_root = sandwich.classical_root() if kind == "sandwich" else None
        freedoms = sandwich.freedoms
        degenerate = sandwich.is_degenerate if sandwich.is_degenerate.any() else None
    if equations.shift is not None and kind != "classical" and root.ndim == 2:
        root = np.column_stack([root, problem.coordinates.to_params(equations.shift)])
    if not all(np.isfinite(each).all() for each in (root, second_root) if each is not None):
        return "the loss does not curve upwards at the residuals, or their squares overflow"
    spread = equations.spread if equations.noise else None
    if spread is not None and spread.reach < np.inf and kind not in ("classical", "bootstrap"):
        added = noisy_levels_root(problem, spread, root)
        if second_root is None:
            root = np.hstack([root, added])
        else:  # MM's own `stderr` stays that of R
            second_root = np.hstack([second_root, added])
    stderr = row_norms(root)
    caveat = ""
    if degenerate is not None:
        stderr[degenerate] = np.nan
        caveat = degenerate_variance(problem, degenerate)
    elif spread is not None and spread.scale:
        sample = problem.sample
        sizes = spread.residuals[sample.indices] / spread.scale
        if problem.counts is None or problem.counts[sample.indices].all():
            caveat = unequal_noise(sample.X, problem.labels, sizes, None, sample.ordered)
        else:  # rows with a missing-value code are in the sample, but absent
            caveat = unequal_noise(sample.X, problem.labels, sizes, 1.0 * (problem.counts[sample.indices] > 0))
    return Inference(
        method=equations.method,
        n_rows=problem.total,
        stderr=stderr,
        test_stderr=stderr if second_root is None else np.maximum(stderr, row_norms(second_root)),
        freedom=float(freedom),
        noise=float(noise),
        noise_freedom=float(noise_freedom),
        root=root / noise,
        second_root=None if second_root is None else second_root / noise,
        cov_type=kind,
        detail=_detail(problem, kind, is_sampled),
        caveat=caveat,
        freedoms=None if freedoms is None else np.minimum(freedoms, freedom),
        degenerate=degenerate,
    )


def _kind(problem: Problem, equations: Equations) -> str:
    study = problem.study
    if study.cov_type in ("bootstrap", "CR2", "cluster-CR2", "driscoll-kraay"):
        return study.cov_type
    if study.clusters or study.lags is not None:
        return "cluster" if study.clusters else "HAC"
    return study.cov_type or default_cov_type(equations.default_cov_type, study.is_survey)


def _detail(problem: Problem, kind: str, is_sampled: bool) -> str:
    """What a summary says after the kind's name."""
    study = problem.study
    ways = " and ".join(
        f"{n_clusters(problem, labels.codes):,} clusters" + ("" if labels.name is None else f" of {labels.name}")
        for labels in study.clusters
    )
    if kind == "bootstrap":
        return f"{study.n_boot:,} resamples of {ways or 'the rows'}"
    if study.lags is not None:
        within = "Newey-West within units, " if study.n_periods else "Newey-West, "
        return f"{within * (kind == 'HAC')}{study.lags} lag{'s' * (study.lags != 1)}"
    return ways if study.clusters else "from a sample of the rows" * is_sampled


class _Sandwich:
    """Its roots are of the covariance of params. Scores are held in a `unit` that keeps their squares in range."""

    def __init__(self, problem: Problem, equations: Equations, n_kept: float) -> None:
        self._given = problem
        self._equations = equations
        self._lone = np.empty(0, np.intp)  # the rows of leverage 1
        self._n_kept = n_kept
        scores, weights, curvatures, deviation = equations.row_scores(slice(None))
        scores = where_present(problem, scores)
        weights = where_present(problem, weights)
        curvatures = None if curvatures is None else where_present(problem, curvatures)
        self.unit = weighted_norm(scores, problem.counts) / problem.total**0.5 or 1.0
        self.rows = RowScores(scores / self.unit, weights, curvatures, deviation and deviation / self.unit)
        self.factor = equations.factor or factor_weighted(problem, weights)
        self.problem = problem if self.factor.within is None else self.factor.within.demeaned(problem)
        self.freedoms: np.ndarray | None = None  # for each of params, once CR2 has found them
        self.is_degenerate = np.zeros(len(problem.coordinates.to_params(equations.model)), bool)

    def classical_root(self) -> np.ndarray:
        """By default Huber's (1981, section 7.6), on the weighted design. For least squares it is the textbook's."""
        problem = self._given
        spread, factor = self._equations.classical or (None, None)
        if spread is None:
            weight = problem.total_of(self.rows.weights)
            sums = float(problem.total), weight, self._total_curvature(), float(self._n_kept)
            spread = self.unit * huber_spread(1.0, *sums, problem.n_params)
        factor = factor or self.factor
        return params_root(problem, factor, factor.root * spread)

    def _total_curvature(self) -> float:
        rows = self.rows
        total = self._given.total_of(rows.weights if rows.curvatures is None else rows.curvatures)
        return total if total > 0 else np.nan

    def root(self, kind: str) -> np.ndarray:
        rows = self.rows
        given = self._given
        study = self._given.study
        problem = self.problem
        factor = self.factor
        nuisance = self._rotated_nuisance()
        terms = Terms(problem, factor, rows.scores, nuisance)
        squares = rows.scores**2 if rows.deviation is None else np.where(rows.weights > 0, rows.deviation**2, 0.0)
        lone = self._allow_for_leverage(squares, _LEVERAGE_POWERS.get(kind, 0), kind)
        n = self._n_kept
        if kind == "bootstrap" and self._equations.refit is not None:
            self._find_degenerate(terms)
            drawn = bootstrap_root(given, self._equations.refit)
            return np.hstack([drawn, params_root(given, factor, factor.root @ square_root(lone) * self.unit)])
        if study.clusters:
            return self._clustered_root(terms, lone, kind)
        self._find_degenerate(terms)
        meat = self._unclustered_meat(terms, squares, kind)
        if (study.cov_type or kind) == "HC1":
            meat *= n / (n - given.n_params)
        elif study.n_periods and study.cov_type != "HC0":  # as in fixest
            meat *= (n - 1) / (n - given.n_params) * study.n_periods / (study.n_periods - 1)
        return self._root_of(meat + lone)

    def _root_of(self, meat: np.ndarray) -> np.ndarray:
        if not np.isfinite(meat).all():
            return np.full(1, np.nan)
        root = self._solve_bread(square_root(meat))
        if root.size:
            root = blas.dtrmm(self.unit, self.factor.root, root, overwrite_b=True)
        return params_root(self._given, self.factor, root)

    def _clustered_root(self, terms: Terms, lone: np.ndarray, kind: str) -> np.ndarray:
        """Two ways give the sum of their meats less that of their cells (Cameron, Gelbach and Miller, 2011).

        Negative eigenvalues of that are set to 0. A parameter whose own variance is negative gets the larger of its two
        one-way variances (MacKinnon, Nielsen and Webb, 2024).
        """
        given = self._given
        ways = [labels.codes for labels in given.study.clusters]
        if kind.endswith("CR2"):
            everywhere = np.ones(len(ways[0]), bool)
            parts = [
                self._corrected(terms, codes, everywhere)
                for codes in (ways if len(ways) == 1 else [*ways, joint_codes(*ways)])
            ]
            meats = [part.meat for part in parts]
            self.freedoms = np.min([part.freedoms for part in parts[:2]], axis=0)
            self.is_degenerate |= np.max([part.hidden_shares for part in parts[:2]], axis=0) > _MOST_HIDDEN
        else:
            self._find_degenerate(terms)
            n = self._n_kept
            factor = 1.0 if given.study.cov_type == "HC0" else (n - 1) / (n - _unnested_params(given))
            meats = [meat * factor for meat in clustered(terms, given.study.clusters)]
        root = self._root_of((meats[0] if len(meats) == 1 else meats[0] + meats[1] - meats[2]) + lone)
        if len(meats) > 1 and root.ndim == 2:
            first, second, cells = (np.nan_to_num(row_norms(self._root_of(meat + lone))) for meat in meats)
            needed = np.where(np.hypot(first, second) <= cells, np.maximum(first, second), 0.0)
            added = needed * np.sqrt(np.fmax(1 - (np.nan_to_num(row_norms(root)) / needed) ** 2, 0.0))
            root = np.hstack([root, np.diag(added)[:, added > 0]])
        if root.ndim == 2:  # scores that cancel in every cluster
            usual = row_norms(params_root(given, self.factor, self.factor.root * self.unit))
            usual *= (given.total / given.total_of(self.rows.weights)) ** 0.5
            self.is_degenerate |= np.nan_to_num(row_norms(root)) < 1e-7 * usual
        return root

    def _corrected(self, terms: Terms, clusters: np.ndarray, among: np.ndarray, is_cr2: bool = True) -> Corrected:
        contrasts = params_root(self._given, self.factor, self.factor.root)
        contrasts = np.nan_to_num(contrasts / row_norms(contrasts)[:, None]).T
        if not contrasts.size:
            return Corrected(np.zeros((len(contrasts),) * 2), *np.ones((2, contrasts.shape[1])) * [[1], [0]])
        among = among.copy()
        among[self._lone] = False  # they are given the others' noise
        return corrected(self._given, terms, self._given.counted(self.rows.weights), clusters, contrasts, among, is_cr2)

    def _find_degenerate(self, terms: Terms) -> None:
        """Only a cluster with much leverage can hide its noise, and few have that."""
        problem = self.problem
        weights = self._given.counted(self.rows.weights)
        study = self._given.study
        is_pooled = study.cov_type == "driscoll-kraay" and study.places is not None  # its periods are clusters
        ways: list[Any] = [study.places] if is_pooled else [labels.codes for labels in study.clusters]
        if not (ways and self.factor.root.size):
            return
        shares = problem.rows.squared_products(problem.frame, as_models(problem, self.factor, self.factor.root))
        for codes in ways:
            is_heavy = np.bincount(codes, np.where(weights > 0, weights * shares, 0.0)) > _MOST_HIDDEN
            if is_heavy.any():
                found = self._corrected(terms, codes, is_heavy[codes], is_cr2=False)
                self.is_degenerate |= found.hidden_shares > _MOST_HIDDEN

    def _unclustered_meat(self, terms: Terms, squares: np.ndarray, kind: str) -> np.ndarray:
        """Where all rows' scores have one deviation, the design's factor holds their meat, and saves a pass."""
        given = self._given
        deviation = self.rows.deviation
        factor = self.factor
        if given.study.lags is not None:
            places = np.arange(given.rows.n) if given.study.places is None else given.study.places
            return autocorrelated(terms, given.study.lags, places)
        design = self._equations.classical and self._equations.classical.factor
        is_even = given.counts is None and given.effects is None and kind not in _LEVERAGE_POWERS
        if not (
            deviation and is_even and design and design.root.size and np.array_equal(design.columns, factor.columns)
        ):
            return independent(terms, squares)
        root = lapack.dtrtrs(design.root, factor.root * deviation)[0]
        return np.asarray(root.T @ root)

    def _rotated_nuisance(self) -> Nuisance | None:
        nuisance = self._equations.nuisance
        columns = self.factor.columns
        root = self.factor.root
        if nuisance is None:
            return None
        jacobian = root.T @ nuisance.jacobian[columns] / self.unit
        return nuisance._replace(jacobian=jacobian, scores=where_present(self.problem, nuisance.scores))

    @Lazy
    def bread(self) -> np.ndarray:
        problem = self.problem
        factor = self.factor
        nuisance = self._equations.nuisance
        curvatures = self.rows.curvatures
        bread = np.eye(len(factor.columns)) if curvatures is None else rotated_gram(problem, factor, curvatures)
        if nuisance is not None and nuisance.feedback is not None:
            columns = factor.columns
            root = factor.root
            bread -= (root.T @ nuisance.jacobian[columns]) @ (nuisance.feedback[:, columns] @ root)
        return bread

    def _solve_bread(self, root: np.ndarray) -> np.ndarray:
        """Where the loss is flat or curves down, as in a level whose rows all lie far out, the weights stand in."""
        if not root.size or (self.rows.curvatures is None and self._equations.nuisance is None):
            return root
        bread = self.bread
        symmetric = bread if self._equations.nuisance is None else (bread + bread.T) / 2
        if not np.isfinite(bread).all():
            return root * np.nan
        lowered = symmetric.copy("F")
        lowered[np.diag_indices(len(bread))] -= _FLAT
        if not lapack.dpotrf(lowered, overwrite_a=True, clean=False)[1]:
            return np.asarray(lapack.dgesv(bread, root, overwrite_b=True)[2])
        values, vectors = np.linalg.eigh(symmetric)
        return np.asarray(vectors / np.where(values > _FLAT, values, 1.0) @ (vectors.T @ root))

    def leverages(self, chosen: Index) -> np.ndarray:
        """Of one copy of each of these rows. 0 for a row of weight 0, whatever it holds."""
        weights = self.rows.weights[chosen]
        problem = self.problem
        factor = self.factor
        rows = problem.rows if isinstance(chosen, slice) else problem.rows.subset(chosen)
        shares = rows.squared_products(problem.frame, as_models(problem, factor, factor.root))
        if factor.within is not None:
            shares += factor.within.levels.leverages(np.arange(problem.rows.n)[chosen])
        if problem.counts is not None:
            counts = problem.counts[chosen]
            weights = weights * (np.minimum(counts, 1) if problem.study.counts_are_copies else counts)
        return np.where(weights > 0, weights * shares, 0.0)

    def _allow_for_leverage(self, squares: np.ndarray, power: int, kind: str) -> np.ndarray:
        """Divide the squares by (1 - h)**power (MacKinnon and White, 1985), and return the lone rows' part of the meat.

        The fit runs through a row of leverage 1, whose score then shows nothing. It is given the others' noise.
        """
        rows = self.rows
        problem = self.problem
        size = len(self.factor.columns)
        is_modelled = rows.deviation is not None and kind.startswith(("HC", "sandwich"))
        suspects = (rows.scores > -ON_FIT) & (rows.scores < ON_FIT) & (rows.weights > 0)
        lone = np.empty(0, np.intp)
        if size and (power or is_resident(suspects) or np.count_nonzero(suspects) > problem.rows.n // 16 + 100):
            leverages = self.leverages(slice(None))
            lone = np.flatnonzero(leverages > LONE)
            squares /= np.where(leverages > LONE, 1.0, 1 - leverages) ** power
        elif size and not is_modelled and len(chosen := np.flatnonzero(suspects)):
            lone = chosen[self.leverages(chosen) > LONE]
        self._lone = lone
        if not len(lone) or is_modelled:
            return np.zeros((size, size))
        dispersion = problem.total / self._total_curvature() * self._n_kept / (self._n_kept - self._given.n_params)
        variances = np.full(len(lone), rows.deviation**2) if rows.deviation else dispersion * rows.weights[lone]
        counts = None if problem.counts is None else problem.counts[lone]
        return rotated_gram(replace(problem, rows=problem.rows.subset(lone), counts=counts), self.factor, variances)


def _sampled_root(problem: Problem, equations: Equations, factor: Factor) -> np.ndarray | None:
    """From a sample of many rows, or None if none will do."""
    n = problem.rows.n
    if not (factor.well_conditioned and factor.root.size) or problem.effects is not None or equations.nuisance:
        return None
    if (drawn := sufficient_sample(problem, equations, factor)) is None:
        return None
    sample, rows = drawn
    size = sample.rows.n
    # The factor of all rows, rescaled, is a good enough basis; the bread makes up for the rest.
    stand_in = replace(factor, root=factor.root * (n / size) ** 0.5)
    sandwich = _Sandwich(sample, equations._replace(row_scores=lambda _: rows, factor=stand_in), sample.total)
    values = np.linalg.eigvalsh(sandwich.bread)
    if not 0 < values[-1] <= _MOST_SAMPLED_DISTORTION * values[0]:
        return None
    return sandwich.root("HC0") * (size / n) ** 0.5


def _unnested_params(problem: Problem) -> int:
    """The parameters, less the levels of absorbed factors that are nested in clusters, which sum those away."""
    if (effects := problem.effects) is None:
        return problem.n_params
    present = None if problem.counts is None else problem.counts > 0
    nested = {k for labels in problem.study.clusters for k in nested_factors(problem, labels.codes)}
    n_nested = sum(len(effects.factors[k].among(present).levels) - 1 for k in nested)
    return int(max(problem.n_params - n_nested, problem.n_params - effects.rank + 1))
