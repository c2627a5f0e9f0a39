"""Ids: their normal form, and rows that share one."""
