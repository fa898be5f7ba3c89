"""`topologist explain`."""
