"""The commands that act on one party's config."""
