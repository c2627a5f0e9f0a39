"""From parsed columns to fixed-point rows, and back."""
