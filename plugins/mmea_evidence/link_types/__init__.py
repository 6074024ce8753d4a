"""The link types, each of which selects the stages and the schedules for a task: linking and deduplication."""
