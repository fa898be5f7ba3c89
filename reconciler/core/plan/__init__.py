"""Turns desired and observed objects into steps, each with its reason. No I/O."""
