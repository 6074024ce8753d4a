"""Experiments of many runs: sweeps, hyperparameter search and reports."""
