"""Pure cryptography: no I/O, and nothing from the runtime."""
