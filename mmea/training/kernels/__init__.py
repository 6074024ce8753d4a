"""Kernels for contrastive losses, sparse aggregation and similarity search."""
