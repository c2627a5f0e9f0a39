"""Made-up tables, and the plaintext answers that results are held against."""
