"""`topologist status`."""
