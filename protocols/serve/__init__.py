"""A client's models in production: its own HTTP service, and the commands that choose what it scores with."""

from argparse import ArgumentParser
from pathlib import Path

from runtime.job import Command, config_arguments

TIMEOUT_S = 5.0


def _serve_arguments(parser: ArgumentParser) -> None:
    config_arguments(parser)
    parser.add_argument(
        "--listen",
        default="127.0.0.1:8080",
        metavar="HOST:PORT",
        help="beyond loopback only with TLS and a token (default: %(default)s)",
    )
    parser.add_argument("--certificate", type=Path, metavar="FILE", help="for TLS: a PEM certificate chain")
    parser.add_argument("--key", type=Path, metavar="FILE", help="its private key")
    parser.add_argument("--token-file", type=Path, metavar="FILE", help="bearer tokens, one on each line")
    parser.add_argument(
        "--timeout",
        type=float,
        default=TIMEOUT_S,
        metavar="SECONDS",
        help="how long a request waits for the providers (default: %(default)g)",
    )


def _promote_arguments(parser: ArgumentParser) -> None:
    config_arguments(parser)
    parser.add_argument("model", metavar="MODEL", help="its name or id, as status shows it")


COMMANDS = (
    Command(
        "serve",
        "Answer a client's scores and lookups over HTTP",
        _serve_arguments,
        f"{__name__}.server:command",
    ),
    Command("promote", "Put a model in production", _promote_arguments, f"{__name__}.promoting:promote"),
    Command(
        "rollback",
        "Put the model that was in production before back",
        config_arguments,
        f"{__name__}.promoting:rollback",
    ),
)
