"""Run directories, and queries on a finished run."""
