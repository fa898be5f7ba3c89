"""Kubernetes' dialect of CEL, built on cel-expr-python."""
