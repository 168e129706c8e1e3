"""A function that is recorded once and replayed often: its paths, buffers, batches and pickles."""
