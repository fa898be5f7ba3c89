"""Finds the mistakes in classes and Clusters in files."""
