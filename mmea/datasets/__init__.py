"""Benchmark data with test links: download, split, image masking and export."""
