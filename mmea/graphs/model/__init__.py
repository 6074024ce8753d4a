"""The data model: graphs, their typed values, and operations on them."""
