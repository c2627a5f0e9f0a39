"""Models: how each is fitted on shares, and each owner's part in the clear."""
