"""Says what a change does to a Cluster, without writing anything."""
