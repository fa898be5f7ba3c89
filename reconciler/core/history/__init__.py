"""A Cluster's history: what a plan does to machines, which input caused it, and the record of both."""
