"""Sparse linear algebra and compiled kernels that are independent of entities and graphs."""
