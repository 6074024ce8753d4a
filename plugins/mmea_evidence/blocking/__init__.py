"""Blocking: the few pairs that are worth comparing, found at a bounded cost for each entity."""
