"""Robust generalised linear models: `glm` on the rows that a background of bad y and a core of X leave."""
