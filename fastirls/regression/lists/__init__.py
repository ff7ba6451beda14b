"""Several regressions in one table, none with a majority."""
