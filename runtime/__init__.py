"""Actors, links, state machines and stores. Knows no protocol."""
