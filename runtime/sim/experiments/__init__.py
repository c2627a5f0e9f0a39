"""Sweeps of simulations, each checked against a plaintext answer."""
