"""What every iterative solver shares: the driver and acceleration."""
