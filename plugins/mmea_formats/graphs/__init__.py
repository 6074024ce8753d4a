"""Readers of RDF and tables as graphs."""
