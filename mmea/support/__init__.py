"""Utilities without domain logic: errors, console output, atomic files, memory checks and random streams."""
