"""Scoring: from the features of a pair to one score."""
