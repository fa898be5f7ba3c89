"""Discovers runtime extensions, and queues what depends on them."""
