"""Writers of links."""
