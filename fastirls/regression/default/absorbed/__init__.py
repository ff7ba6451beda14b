"""The high-breakdown start for absorbed effects."""
