"""Reads the core's inputs and answers its questions: from files, a snapshot of a cluster, or watch caches."""
