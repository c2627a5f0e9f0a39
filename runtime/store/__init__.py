"""A party's private state on disk."""
