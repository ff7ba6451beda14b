"""The fit of a sample: compiled code for a table that lies in the cache. Each method adds its own objective."""
