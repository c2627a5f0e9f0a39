"""Actors, links, state machines and stores. Knows no protocol."""

import sys

if sys.platform == "win32":  # Before any import of `fcntl` or `resource` fails with a traceback.
    sys.exit(
        "error: blindjoin needs Linux or macOS.\nhint: on Windows, run it in WSL 2 or in a Linux container."
    )
