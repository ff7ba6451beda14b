"""Many fits in one call: of each column, of each group, or of each window."""
