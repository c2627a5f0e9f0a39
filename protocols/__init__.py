"""One folder a job, above the blocks, crypto and tables that they share."""
