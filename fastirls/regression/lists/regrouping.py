"""Mend a mixture: split a component that blends crossing models, and merge two that share one model's noise."""

import itertools
from dataclasses import replace

import numpy as np
from scipy.special import xlogy

from ..._iterate.driver import Driver
from ..._stats.scales import weighted_norm
from .._inference.basis import as_models, factor_weighted, rotated_gram
from .._model.problem import Problem
from .mixture import Component, RegressionMixture, least_scale

# The first is exact, and the others are heuristics.
_APART = 2.0  # scales between the means of two like Gaussians, from which their sum has two modes
_UNLIKE = 4.0  # a ratio of scales from which the narrower model stands out wherever it lies
_GROWTH = 1.3  # of the squared misfit in some direction; two models that cross, _APART on average, give 2


def regroup(sample: Problem, components: list[Component], n_least: float, copies: float) -> list[Component]:
    mixture = run_em(sample, components)
    for _ in range(20):
        if not (components := _split(mixture, n_least, copies)):
            break
        mixture = run_em(sample, components)
    while components := _merged(mixture):
        mixture = run_em(sample, components)
    return mixture.components


def run_em(sample: Problem, components: list[Component], max_iter: int = 60) -> RegressionMixture:
    mixture = RegressionMixture(sample, components)
    Driver(max_iter).run(mixture.steps(0.1))
    mixture.e_step()
    return mixture


def _split(mixture: RegressionMixture, n_least: float, copies: float) -> list[Component]:
    """The components with one replaced by several that have valleys between them; or none."""
    sample = mixture.problem
    for k, blend in enumerate(mixture.components):
        if blend.n_rows < 2 * n_least or blend.scale <= 2 * least_scale(sample, blend.model):
            continue
        # Its clutter counts too: the ends of crossing models look like that.
        weights = (1 - mixture.weights.sum(0) + mixture.weights[k]) * (np.abs(mixture.residuals[k]) < 5 * blend.scale)
        own = replace(sample, counts=weights.clip(0), total=float(weights.sum()))
        for changes in _divergences(own, mixture.residuals[k] / blend.scale):
            part = blend._replace(scale=blend.scale / 2, n_rows=own.total / 4, n_clutter=own.total / 20)
            parts = [part._replace(model=blend.model + blend.scale * change) for change in changes]
            trial = run_em(own, parts, 25)
            pairs = itertools.combinations(range(len(trial.components)), 2)
            evidence = min((_valley_evidence(trial, *pair) for pair in pairs), default=0.0)
            if evidence > max(copies * np.log(own.total / copies), 0):
                return [*mixture.components[:k], *trial.components, *mixture.components[k + 1 :]]
    return []


def _divergences(own: Problem, misfits: np.ndarray) -> list[np.ndarray]:
    """Sets of changes to a model, in scales. Crossing models differ in the directions in which the misfit grows."""
    factor = factor_weighted(own, np.ones(own.rows.n))
    squares = np.fmin(misfits**2, 25.0)
    values, axes = np.linalg.eigh(rotated_gram(own, factor, squares))
    edge = 1 + 2 * (2 * len(values) / own.total) ** 0.5  # of Wigner's semicircle, for Gaussian noise
    if not len(values) or values[-1] <= max(edge, _GROWTH) * own.share_of(squares):
        return []
    models = as_models(own, factor, factor.root @ axes[:, :-3:-1]) * own.total**0.5
    pair = 0.8 * np.array([models[0], -models[0]])
    if len(models) < 2:
        return [pair]
    turns = 2 * np.pi / 3 * np.arange(3) + 0.5
    return [pair, 0.8 * np.column_stack([np.cos(turns), np.sin(turns)]) @ models]


def _valley_evidence(mixture: RegressionMixture, a: int, b: int) -> float:
    """The log likelihood ratio that fewer rows lie midway between two models than on either, where they are apart."""
    first, second = mixture.residuals[[a, b]]
    is_apart = np.abs(first - second) > 1.5 * (mixture.components[a].scale + mixture.components[b].scale)
    others = np.delete(mixture.weights, [a, b], 0).sum(0)
    counts = mixture.problem.counted((1 - others) * is_apart)
    position = first / (first - second)  # 0 on one, 1 on the other
    on_first, midway, on_second = (counts @ (np.abs(position - place) < 0.2) for place in (0, 0.5, 1))
    peak = min(on_first, on_second)
    if not peak > midway:
        return 0.0
    return float(xlogy(peak, 2 * peak / (peak + midway)) + xlogy(midway, 2 * midway / (peak + midway)))


def _merged(mixture: RegressionMixture) -> list[Component]:
    """The components with two that are not apart replaced by one; or none."""
    sample = mixture.problem
    components = mixture.components
    for (a, first), (b, second) in itertools.combinations(enumerate(components), 2):
        weights = mixture.weights[a] + mixture.weights[b]
        gap = weighted_norm(sample.product(first.model - second.model), weights / weights.sum())
        narrow, wide = sorted([first.scale, second.scale])
        if wide < _UNLIKE * narrow and gap < _APART * np.hypot(narrow, wide) / 2**0.5:
            n_rows = first.n_rows + second.n_rows
            model = first.model + second.n_rows / n_rows * (second.model - first.model)
            both = Component(model, float(np.hypot(wide, gap / 2)), n_rows, first.n_clutter + second.n_clutter)
            return [both, *(each for k, each in enumerate(components) if k not in (a, b))]
    return []
