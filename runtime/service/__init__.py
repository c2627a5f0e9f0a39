"""A party that listens: its life cycle, admission, publishing, audit log and metrics."""
