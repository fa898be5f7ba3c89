"""Decides which revision each Cluster has, and when it takes the next."""
