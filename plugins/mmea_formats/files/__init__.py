"""Parsers of files into text, lines and grids, within size limits."""
