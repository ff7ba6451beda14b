"""From a solver's last iterate to its status, warnings and result."""
