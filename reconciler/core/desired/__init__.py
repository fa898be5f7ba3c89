"""Computes the desired objects from a class, a Cluster and its current objects. No I/O."""
