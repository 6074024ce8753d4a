"""Components, hooks, the registry and recipe settings. It contains no method, and imports no numerical library."""
