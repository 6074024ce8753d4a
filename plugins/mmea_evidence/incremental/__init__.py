"""Updates and lookups: the fitted stages of a stored run, applied to entities that come later."""
