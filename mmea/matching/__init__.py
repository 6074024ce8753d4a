"""Tasks, the matcher interfaces, score tables, link selection and metrics."""
