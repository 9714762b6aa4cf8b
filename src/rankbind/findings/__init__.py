"""One catalogue of what can be wrong with a job, shared by `run`, `check` and `inspect`."""
