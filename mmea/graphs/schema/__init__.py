"""Schema inference: keys, references, value types and column correspondences of tables."""
