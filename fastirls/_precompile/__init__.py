"""Compiling the kernels ahead of time, into the bundle."""
