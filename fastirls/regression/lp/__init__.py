"""Lp regression by iteratively reweighted least squares, as the thesis has it."""
