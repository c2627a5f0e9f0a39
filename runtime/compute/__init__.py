"""Where CPU work runs: threads, processes or a Ray cluster."""
