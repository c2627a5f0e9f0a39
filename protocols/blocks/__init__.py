"""Sub-protocols and stored structures that several jobs share."""
