"""`topologist doctor`."""
