"""Takes a change to a class through its Clusters in waves, by moving the pin that each has on a revision."""
