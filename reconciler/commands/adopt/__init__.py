"""`topologist adopt`."""
