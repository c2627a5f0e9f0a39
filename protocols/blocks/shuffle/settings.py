"""The size of the `paillier` engine's keys. It is each party's own choice, never a peer's."""

from typing import ClassVar, Literal

from runtime.settings import Section


class PaillierSettings(Section):
    key: ClassVar[str] = "paillier"

    key_bits: Literal[2048, 3072] = 3072
    """The size of the keys that this party makes for the `paillier` shuffle, and the least that it accepts.
    2048 is below the 128-bit level: it is for benchmarks, and works only if all parties set it."""
