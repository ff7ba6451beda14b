import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from fastirls.regression.default.noise import N_FITTED, Noise
from fastirls.regression.default.refine import describe_rows
from fastirls.regression.default.ties import find_ties

NOISE = Noise(2.0, 0.2, 0.8, -0.3, 0.15, 2.5, 0.7, 0.8, 1.0, 3.0, np.nan, 0.0, 0.4)


def plain_densities(fitted, residuals):
    """The twin: a residual's density as an inlier and as an outlier, with SciPy's distributions."""
    scale, tail, tilt, bend, share, size, spread, positive, centre, width = NOISE[:N_FITTED]
    offset = (fitted - centre) / width
    place = offset / np.sqrt(2 + offset**2)
    local = scale * np.exp(tilt * place + bend * place**2)
    sizes = np.log(np.abs(residuals) / scale)
    sides = np.where(residuals > 0, positive, 1 - positive)
    shape = 0.8 * sides * stats.t.pdf(sizes, 3, size, spread) + 0.1 * stats.t.pdf(sizes, 3, 3, 1)
    ramp = np.clip(np.abs(residuals) / local - 1.75, 0, 1)
    outlying = share * np.exp(-0.4) * ramp**2 * (3 - 2 * ramp) * shape / np.abs(residuals)
    return (1 - share) * stats.t.pdf(residuals, 1 / tail, 0, local), outlying


def field(fitted, residuals, name):
    return describe_rows(NOISE, fitted + residuals, residuals, None, name).fields[0]


@pytest.fixture
def rows():
    rng = np.random.default_rng(0)
    return 5 * rng.standard_normal(700), rng.choice([-1, 1], 700) * 10 ** rng.uniform(-2, 2.5, 700)


def test_densities_and_probabilities_equal_the_plain_ones(rows):
    inlying, outlying = plain_densities(*rows)
    assert_allclose(field(*rows, "density") / NOISE.scale, inlying + outlying, rtol=1e-4)
    assert_allclose(field(*rows, "inlier"), inlying / (inlying + outlying), rtol=1e-4, atol=1e-11)


def test_the_curvature_is_the_slope_of_the_score(rows):
    fitted, residuals = rows
    above, below = (field(fitted, each, "weights") * each for each in (residuals + 1e-4, residuals - 1e-4))
    assert_allclose(field(*rows, "curvatures"), (above - below) / 2e-4, atol=2e-4)


def test_wild_residuals_are_outliers_of_weight_zero():
    residuals = np.array([np.nan, np.inf, -1e300, 1e30])
    rows = describe_rows(NOISE, np.zeros(4), residuals, None, "weights", "curvatures")
    assert rows.outliers.all() and rows.sums.n_inliers == rows.sums.squares == 0
    assert_array_equal(rows.fields, 0)


@pytest.mark.parametrize(
    "y, point_mass, floor",
    [
        (np.arange(40.0), np.nan, 0),
        (np.maximum(np.arange(40.0), 12), 12, 0),
        (np.arange(40) // 4 * 0.5, np.nan, 0.25),
        (np.arange(40) % 2.0, 0, 0),
    ],
    ids=["distinct", "censored", "rounded", "binary"],
)
def test_ties(y, point_mass, floor):
    noise = find_ties(np.vander(np.arange(40.0), 2).T.copy(), y, np.ones(40))
    assert_array_equal([noise.point_mass, noise.floor], [point_mass, floor])
