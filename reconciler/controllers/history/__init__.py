"""Writes each Cluster's history."""
