"""Runs the manager and its reconcilers."""
