"""Regression and recovery with few nonzero coefficients."""
