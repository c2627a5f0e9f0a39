"""The oblivious shuffle, and its two engines."""
