"""`robust_regression`: a mixture of inliers and outliers, fitted by EM from a high-breakdown start.

The code has two ways to drop a row. An *outlier* is a row whose posterior probability of being an inlier is under a
half; it still has its small weight. A row that is *left out* has no say at all. The others are *kept*.

The sample comes as a `Table`. Its design Z is orthonormal and transposed. Its y has a median of 0 and a MAD of 1, so
the flat model is 0. Its `distances` are the lengths of the rows' robust z-scores in X, over sqrt(columns) + 3, and
the rows within 1 are the *core* of X. A residual under its `rounding` counts as 0. A *majority* is (n + p + 1) // 2.

Read in this order.

fit.py        The public function, and its part in each stage of the pipeline.
noise.py      The model of a residual.
e_step.py     Its E-step.
m_step.py     Its M-step, and the priors.
sample.py     The fit of the sample, step by step. It calls the next six.
ties.py       Equal responses: a point mass, or a rounding step.
em.py         EM on the sample.
selection.py  The starts, their score, and the choice among them.
capture.py    Three checks for outliers that have captured the likeliest fit.
leverage.py   Two more, for bad and for good leverage.
null_fit.py   The test of the mixture against a fit that rejects almost nothing; evidence.py has its statistic.
start.py      From the sample's fit to the problem's coordinates.
refine.py     EM on all rows, if the sample left some out.

absorbed/ has the start for absorbed effects. breakdown/ lends the sample's fit to other solvers, as a check, and
verdict.py its choice of outliers.
"""
