"""Computes what a Cluster should have, and what a change does to it. Nothing here does I/O."""
