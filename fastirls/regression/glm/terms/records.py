"""The records that the compiled terms read and fill."""

import enum
from typing import Any, NamedTuple

import numpy as np


class Distribution(enum.IntEnum):
    BINOMIAL = 0
    POISSON = 1
    NEGATIVE_BINOMIAL = 2
    GAMMA = 3
    TWEEDIE = 4
    GAUSSIAN = 5


class LinkKind(enum.IntEnum):
    POWER = 0  # mean**power; the power 0 is the log link
    LOGIT = 1
    PROBIT = 2
    CLOGLOG = 3


class Constants(NamedTuple):
    """A term's first constants. For a mixture, the log heights of the histogram's bins follow them."""

    distribution: float
    variance_power: float
    link: float
    link_power: float
    least_curvature: float  # Newton's weight is at least this share of Fisher's
    alpha: float = 0.0  # the dispersion of a density; 0 asks for the deviance
    centre: float = 0.0  # of the histogram, in log(y)
    width: float = 0.0  # of its central bins


class Totals(NamedTuple):
    """A term's first sums over the rows. For a mixture, two follow for each bin.

    Those are the sums of its rows' posterior probabilities of being outliers, and of their squares.
    """

    loss: float
    half_deviance: float
    pearson: float
    alpha_score: float  # the derivative of the log-likelihood in log(alpha)
    alpha_curvature: float  # and minus its second derivative


N_CONSTANTS = len(Constants._fields)
N_TOTALS = len(Totals._fields)

# A tile holds these for each of its rows. Derivatives are of the log-likelihood, in the linear predictor.
FIELDS = (
    "means",
    "log_means",
    "slopes",  # of the log mean
    "half_deviances",
    "scores",
    "observed",  # information
    "expected",
    "log_densities",
    "alpha_scores",
    "alpha_curvatures",
    "bins",
    "posteriors",  # the probability that the row follows the model
    "losses",
)
TILE_ROWS = 256
# As one record its vectors lie at fixed offsets, so LLVM vectorises a loop over them with no tests for overlap.
TILE = np.dtype((np.record, [(name, np.float64, TILE_ROWS) for name in FIELDS]))
Tile = Any  # a record of that type
