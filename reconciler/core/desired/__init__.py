"""From a class, a Cluster and its objects as they are, to the objects as they should be. No I/O."""
