"""All parties of a folder on one machine."""
