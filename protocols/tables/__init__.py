"""Reading, encoding and writing users' tables."""
