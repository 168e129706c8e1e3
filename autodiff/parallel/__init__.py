"""Running work in parallel: the pool, the rule for executors, and mirrored variables."""
