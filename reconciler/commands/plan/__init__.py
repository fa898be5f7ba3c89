"""`topologist plan`."""
