"""Cluster API's admission rules for Clusters and classes, shared by the webhooks and `lint`. No I/O."""
