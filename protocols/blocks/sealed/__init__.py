"""Sealed tables: rows that open only to whoever learns H(id)^k."""
