"""Least squares, and the M, MM and LTS estimators."""
