"""Self-training: the loop over the pipeline, and the schedules that plan its iterations and end it."""
