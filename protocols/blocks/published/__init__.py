"""A provider's one reading of its table, kept in its store. docs/formats/published.md has the design."""
