"""Output: writing results, storing graphs, and statistics."""
