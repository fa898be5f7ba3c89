"""Checks `topologist plan` against the Machines that Cluster API really removes, over seeded edits."""
