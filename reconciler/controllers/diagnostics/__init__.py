"""What an operator sees of a running controller: metrics and probes."""
