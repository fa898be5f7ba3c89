"""`topologist switch`."""
