"""The admission webhooks for Clusters and classes."""
