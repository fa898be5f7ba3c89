"""`topologist drift`."""
