"""The graph model, schema inference, and the reading and writing of users' files."""
