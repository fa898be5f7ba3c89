"""`topologist run`."""
