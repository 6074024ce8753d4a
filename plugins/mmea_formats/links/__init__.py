"""Readers of known links and review decisions."""
