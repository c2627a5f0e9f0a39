"""The names of a client's models, and which of them is in production. Calls block."""

import itertools
from collections.abc import Iterator

from pydantic import Field

from protocols.models import model
from protocols.models.model import ModelHalf
from runtime.errors import InputError
from runtime.part import Note
from runtime.party import Party
from runtime.store.migrations import Stored
from runtime.store.store import Item, Shelf, Store

KEPT = 2
"""The model in production, and the one that a rollback goes to. No experiment displaces their tables."""
_KEY = "registry"
_STATES = ("in production", "kept for rollback")


class _Registry(Stored):
    names: dict[str, str] = Field(default_factory=dict)
    """By id. A name outlives its model, so that it never means two."""
    promoted: list[str] = Field(default_factory=list)
    """Ids, with the one in production first."""


def _read(store: Store, key: str = _KEY) -> _Registry:
    return _Registry.parse(store.ledger.get(key) or {}, store.root / key)


def _change(store: Store, key: str = _KEY, **fields: object) -> None:
    with store.ledger.transaction():
        store.ledger.put(key, _read(store, key).model_copy(update=fields).document())


def _shelves(store: Store) -> list[Shelf]:
    return [model.shelf(store, partner) for partner in store.shelf("models").names()]


def add(store: Store, half: ModelHalf, wished: str | None) -> str:
    """Name a new model as wished, or after its kind. A number tells it from earlier ones."""
    numbered = (f"{wished or half.kind}-{number}" for number in itertools.count(2 if wished else 1))
    with store.ledger.transaction():
        names = _read(store).names
        name = next(own for own in itertools.chain([wished], numbered) if own and own not in names.values())
        _change(store, names={**names, half.id: name})
    return name


def name_of(store: Store, model_id: str) -> str:
    """A model of release 0.1.0 has only its id."""
    return _read(store).names.get(model_id, model_id)


def id_of(store: Store, name: str) -> str:
    """`name` may be an id already."""
    return next((own for own, known in _read(store).names.items() if known == name), name)


def find(store: Store, name: str) -> Item:
    model_id = id_of(store, name)
    for shelf in _shelves(store):
        if model_id in shelf.names() and (item := shelf.get(model_id)):
            return item
    raise InputError(f"{store.root} holds no model {name}", "status --all lists the models.")


def production(store: Store) -> str | None:
    return next(iter(_read(store).promoted), None)


def chosen(store: Store, name: str | None = None) -> ModelHalf:
    """What a client scores with: the model named, or else the one in production, or else the last trained."""
    if name := name or production(store):
        return find(store, name).facts(ModelHalf)
    if not (last := [item for shelf in _shelves(store) if (item := shelf.current())]):
        raise InputError(f"{store.root} holds no model", "run the job train first.")
    return max(last, key=lambda item: item.created).facts(ModelHalf)


def _promoted(store: Store) -> list[str]:
    """Those that were since removed cannot be gone back to."""
    stored = {name for shelf in _shelves(store) for name in shelf.names()}
    return [own for place, own in enumerate(_read(store).promoted) if place == 0 or own in stored]


def kept(store: Store) -> list[str]:
    return _promoted(store)[:KEPT]


def promote(store: Store, model_id: str, forget: str | None = None) -> None:
    """A rollback names the model that it leaves in `forget`, so that a second one goes further back."""
    with store.ledger.transaction():
        _change(
            store, promoted=[model_id, *(own for own in _promoted(store) if own not in (model_id, forget))]
        )


def kept_for(store: Store, client: str) -> list[str]:
    """At a provider: what `kept` was at that client, when it last said so."""
    return _read(store, f"{_KEY}/{client}").promoted


def note_kept(store: Store, client: str, models: list[str]) -> None:
    """None changes nothing: a modeller may experiment from a second store, in which nothing is promoted."""
    if models and models != kept_for(store, client):
        _change(store, f"{_KEY}/{client}", promoted=models)


def _metrics(half: ModelHalf) -> Iterator[str]:
    if evaluation := half.record and half.record.evaluation:
        joint, alone = evaluation.joint.values(), evaluation.client_only.values()
        for key, title in (("auc", "AUC"), ("ks", "KS"), ("r2", "R²")):
            if joint.get(key) is not None:
                yield f"{title} {joint[key]:.3f}"
                if key == evaluation.headline and alone[key] is not None:
                    yield f"({alone[key]:.3f} alone)"


def notes(party: Party) -> dict[str, Note]:
    """What `status` says of each model, at a client or a provider."""
    store, described = party.store, {}
    names = _read(store).names
    for shelf in _shelves(store):
        granted = "predict" in party.config.policy.get(partner := shelf.path.name, {})
        states = dict(zip(kept_for(store, partner) if granted else kept(store), _STATES, strict=False))
        for item in shelf.all():
            half = item.facts(ModelHalf)
            words = [names.get(half.id), half.kind, " ".join(_metrics(half))]
            described[half.id] = Note("  ".join(filter(None, words)), states.get(half.id), names.get(half.id))
    return described
