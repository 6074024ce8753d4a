"""Sweeps: `grid` expands a file into points, `jobs` assigns run directories, and `worker_pool` runs the jobs."""
