"""The command `approve`: a provider lets a client score with a model that `disclosure` holds back."""

from argparse import Namespace

from protocols.models import disclosure
from protocols.roles import PROVIDER
from runtime.cli.commands import on_party
from runtime.errors import InputError
from runtime.job import Catalog
from runtime.party import Party


def approve(party: Party, model: str | None) -> str:
    """Without `model`, the one that waits."""
    found = [
        (client, name, own)
        for client, name, own in disclosure.every(party)
        if (name == model if model else own.applies(party) and own.waits)
    ]
    if len(found) != 1:
        cause = f"there is no model {model}" if model else f"{len(found)} models wait for approval"
        raise InputError(cause, "name one as status shows it.")
    [(client, name, own)] = found
    disclosure.keep(party, client, name, own.model_copy(update={"approved": True}))
    column, part = max(own.explained.items(), key=lambda pair: pair[1], default=("no column", 0))
    shown = f", and they show {', '.join(own.shown)}" * bool(own.shown)
    return f"approved {name} for {client}: {column} explains {part:.0%} of its scores{shown}"


@on_party(PROVIDER)
async def command(party: Party, arguments: Namespace, _catalog: Catalog) -> None:
    print(approve(party, arguments.model))
