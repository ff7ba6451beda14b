"""Instrumental variables: two-stage least squares, on all rows or on those that robust fits keep."""
