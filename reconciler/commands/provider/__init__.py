"""Customises a provider's components as a Cluster API Operator document asks. No I/O."""
