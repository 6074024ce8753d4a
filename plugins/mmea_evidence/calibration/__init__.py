"""Calibration: from scores to log-odds and match probabilities."""
