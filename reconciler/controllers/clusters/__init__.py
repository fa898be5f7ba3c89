"""Reconciles each Cluster's topology."""
