"""The compiled row terms of the families and links."""
