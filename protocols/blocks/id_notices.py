"""Ids that differ in form match nobody, and the protocols cannot tell that from a small overlap.

So a provider's hello says what form its ids have, and the client holds its own against that.
"""

import contextlib
from collections.abc import Iterator, Mapping

import polars as pl

from protocols.tables.ids.forms import differences
from protocols.tables.settings import DataSettings
from runtime.errors import BlindjoinError
from runtime.party import Party
from runtime.report import StepRecord


@contextlib.contextmanager
def comparing_forms(party: Party, record: StepRecord, ids: Mapping[str, pl.Series]) -> Iterator[None]:
    """Around a job's sessions. `ids` are those for each provider. A job that fails gets the notice too."""

    def notice() -> str:
        settings, greetings = party.config.section(DataSettings), party.dialer.greetings
        found = (
            differences(own, settings.towards(name).id, greetings.get(name, {}), name)
            for name, own in ids.items()
        )
        if text := " ".join(line for lines in found for line in lines):
            party.log.warning("ids differ in form", lines=[text])
            record.note(notice=text)
        return text

    try:
        yield
    except BlindjoinError as error:
        if error.refused and (text := notice()):  # Too few matches are refused.
            error.hint = f"{error.hint or ''} {text}".strip()
        raise
    notice()
