"""From desired and observed objects to steps, each with its reason. No I/O."""
