"""Differential privacy for each row: the level that sides agree on, its cost, and the noise."""
