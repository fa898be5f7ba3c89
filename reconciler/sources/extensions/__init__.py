"""Cluster API's Runtime SDK: finds runtime extensions, and answers the core's questions by calling them."""
