"""Comparison: the features of candidate pairs, from one comparator for each source of evidence."""
