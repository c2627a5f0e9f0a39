"""What a fitted model leaves in shares, to be measured."""

from dataclasses import dataclass

from protocols.mpc.fixed import Fixed


@dataclass(frozen=True)
class Scores:
    """Of all rows: logits, or numbers in the encoding's units."""

    joint: Fixed
    parts: Fixed
    """(sides, rows). A provider's is the score of its own part. The client's lacks any constant."""
    without: Fixed | None = None
    """(providers, rows), if the kind has better substitutes than the other owners' parts."""
    alone: Fixed | None = None
    """The client-only model's, where the client cannot have fitted one."""
