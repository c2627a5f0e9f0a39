"""Role configs: their keys, and reading them."""
