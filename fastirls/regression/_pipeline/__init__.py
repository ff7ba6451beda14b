"""The one pipeline: prepare, fit the sample, refine on all rows, diagnose, infer."""
