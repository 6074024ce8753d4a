"""Featurizers that read precomputed vectors from files."""
