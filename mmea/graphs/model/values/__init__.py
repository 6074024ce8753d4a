"""Value types: their detection for each attribute, and the parser of each."""
