"""Brings a Cluster that was built without a class under one, with every Machine kept."""
