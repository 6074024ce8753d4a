"""Input handling: from files, frames and options to graphs."""
