"""The Python API. See docs/python.md."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import polars

from blindjoin import inputs as _inputs
from blindjoin.results import Model, Profile
from protocols.join import opening
from protocols.lookup import api as lookup
from protocols.predict import api as predict
from protocols.tables.settings import Source
from run_party import CATALOG
from runtime import logs
from runtime.config import loader
from runtime.config.schema import Config
from runtime.errors import BlindjoinError, InputError
from runtime.job import Request
from runtime.party import Party
from runtime.service import host
from runtime.sim import simulation
from runtime.tasks import run_blocking

__all__ = [
    "AsyncLookup",
    "AsyncScorer",
    "BlindjoinError",
    "InputError",
    "Lookup",
    "Model",
    "Profile",
    "Scorer",
    "init",
    "open_join",
    "open_model",
    "open_profile",
    "run",
    "run_async",
    "simulate",
    "simulate_async",
]
Report = dict[str, Any]


def init(job: str, folder: str | Path, *inputs: object, **options: object) -> None:
    """Write configs and identities. The options are those of `run-party init JOB DIR`, as words or keywords.

    A data frame may stand for any file. It is saved in the folder, under `data/`.
    """
    _inputs.init(job, Path(folder), inputs, options, CATALOG)


async def simulate_async(folder: str | Path, overrides: Sequence[str] = (), force: bool = False) -> Report:
    """Run every party of a folder as its own process. `overrides` are PARTY.KEY=VALUE."""
    return await simulation.simulate(
        Path(folder), CATALOG, logs.make_log(logging.WARNING), overrides, request=Request(force=force)
    )


def simulate(folder: str | Path, overrides: Sequence[str] = (), force: bool = False) -> Report:
    return run_blocking(simulate_async(folder, overrides, force))


async def run_async(
    config: str | Path, data: "Source | None" = None, overrides: Sequence[str] = ()
) -> Report:
    """Run a client's or owner's jobs in this process, on `data` if given. `overrides` are KEY=VALUE."""
    loaded = loader.load(Path(config), CATALOG, overrides)
    if loaded.listen:
        raise InputError(f"{config} is the config of a service", "start it with: run-party run")
    async with Party(loaded, logs.make_log(logging.WARNING)) as party:
        party.given_table = Path(data) if isinstance(data, str) else data
        return await host.run_jobs(party, host.jobs_to_run(party, CATALOG))


def run(config: str | Path, data: "Source | None" = None, overrides: Sequence[str] = ()) -> Report:
    return run_blocking(run_async(config, data, overrides))


def open_join(folder: str | Path, client: str | None = None) -> polars.DataFrame:
    """The last join of a simulation, in plain text."""
    return opening.open_join(Path(folder), CATALOG, client)


def _config(place: str | Path, party: str) -> Config:
    return loader.load(path / f"{party}.yaml" if (path := Path(place)).is_dir() else path, CATALOG)


def open_profile(place: str | Path, party: str = "client") -> Profile:
    """The last profile. `place` is a client's config, or a simulation's folder with `party` in it."""
    return Profile.of(_config(place, party))


def open_model(place: str | Path, party: str = "client", name: str | None = None) -> Model:
    """One party's part of the model named, or of the last one. `place` is as for `open_profile`."""
    return Model.of(_config(place, party), name)


class _Configured:
    """Hands a client class the jobs, so that its user gives only a config."""

    def __init__(self, config: str | Path, overrides: Sequence[str] = ()) -> None:
        super().__init__(config, CATALOG, overrides)  # type: ignore[call-arg]


class Scorer(_Configured, predict.Scorer):
    pass


class AsyncScorer(_Configured, predict.AsyncScorer):
    pass


class Lookup(_Configured, lookup.Lookup):
    pass


class AsyncLookup(_Configured, lookup.AsyncLookup):
    pass
