"""`robust_regression`: a mixture of inliers and outliers, fitted by EM from a high-breakdown start.

Read in this order.

fit.py        The public function, and its part in each stage of the pipeline.
noise.py      The model of a residual, with its E-step and its M-step.
sample.py     The fit of the sample, step by step. It calls the next five.
ties.py       Equal responses: a point mass, or a rounding step.
em.py         EM on the sample.
selection.py  The starts, their score, and the choice among them.
capture.py    Three checks for outliers that have captured the likeliest fit.
null_fit.py   The test of the mixture against the fit that has no group of outliers; evidence.py has its statistic.
start.py      From the sample's fit to the problem's coordinates.
refine.py     EM on all rows, if the sample left some out.

absorbed/ has the start for absorbed effects. breakdown/ lends the sample's fit to other solvers, as a check.
"""
