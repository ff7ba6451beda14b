"""A check for the solvers that cannot see their own failure: how far their fit lies from the default's, on the sample.

It is a heuristic, and its numbers were chosen on the accuracy suite.
"""
