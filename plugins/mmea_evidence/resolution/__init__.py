"""Resolution: from pairwise probabilities to a consistent matching, or to clusters."""
