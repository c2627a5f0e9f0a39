"""Writing a folder of commented role configs, with an identity for each party."""

import json
import re
import textwrap
from argparse import ArgumentParser
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from runtime.config import loader
from runtime.errors import InputError
from runtime.job import Catalog, PartyPlan
from runtime.net import identity

_FIRST_PORT = 7101
_PLAIN = re.compile(r"(?!(?i:true|false|null)$)[A-Za-z_/][\w./-]*")


def as_yaml(value: object) -> str:
    """One line of YAML."""
    value = to_jsonable_python(value)
    if isinstance(value, dict):
        return "{" + ", ".join(f"{as_yaml(key)}: {as_yaml(inner)}" for key, inner in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(as_yaml, value)) + "]"
    return (
        value if isinstance(value, str) and _PLAIN.fullmatch(value) else json.dumps(value, ensure_ascii=False)
    )


def _lines(model: type[BaseModel], values: Mapping[str, Any], indent: str) -> Iterator[str]:
    """The keys that are set and, inside a section, the others as comments with their defaults."""
    for key, field in model.model_fields.items():
        if key not in values and not indent:
            continue
        if not indent:
            yield ""
        for line in textwrap.wrap(" ".join((field.description or "").split()), 100):
            yield f"{indent}# {line}"
        value, inner = values.get(key), list(loader.models_in(field.annotation))
        if key not in values:
            default = "" if field.is_required() else as_yaml(field.get_default(call_default_factory=True))
            yield f"{indent}# {key}: {default}"
        elif isinstance(value, dict) and inner and value.keys() <= inner[0].model_fields.keys():
            yield f"{indent}{key}:"
            yield from _lines(inner[0], value, indent + "  ")
        elif isinstance(value, dict) and value:
            yield f"{indent}{key}:"
            yield from (f"{indent}  {as_yaml(name)}: {as_yaml(entry)}" for name, entry in value.items())
        else:
            yield f"{indent}{key}: {as_yaml(value)}"


def require_unused(folder: Path) -> None:
    if folder.is_file():
        raise InputError(f"{folder} is a file", "name the folder for the configs first.")
    if existing := sorted(folder.glob("*.yaml")):
        raise InputError(f"{existing[0]} exists already", "choose another folder, or edit the configs there.")


def write(folder: Path, plans: list[PartyPlan], catalog: Catalog) -> None:
    require_unused(folder)
    services = [plan.name for plan in plans if "jobs" not in plan.values]
    addresses = {name: f"127.0.0.1:{_FIRST_PORT + index}" for index, name in enumerate(services)}
    for plan in plans:
        certificate, key = f"identities/{plan.name}.crt", f"identities/{plan.name}.key"
        identity.generate(plan.name, folder / certificate, folder / key)
        peers = {
            other.name: {"role": other.role, "certificate": f"identities/{other.name}.crt"}
            | ({"address": addresses[other.name]} if other.name in addresses else {})
            for other in plans
            if other.role != plan.role
        }
        values = {"role": plan.role, "identity": {"certificate": certificate, "key": key}, "peers": peers}
        values |= {"listen": addresses[plan.name]} if plan.name in addresses else {}
        lines = _lines(loader.model_for(catalog, plan.role), {**values, **plan.values}, "")
        head = f"# The role config of {plan.name}. Relative paths start at this folder."
        (folder / f"{plan.name}.yaml").write_text("\n".join([head, *lines, ""]), "utf-8")


class _RaisingParser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{self.prog}: {message}")


def plans_for(job: str, folder: Path, inputs: Sequence[object], catalog: Catalog) -> list[PartyPlan]:
    """From `inputs` as they would be typed after `init JOB DIR`."""
    parser = _RaisingParser(f"init {job}", add_help=False)
    catalog.job(job).init_arguments(parser)
    return catalog.job(job).plan(parser.parse_args([str(folder.absolute()), *map(str, inputs)]))


def init(job: str, folder: Path, inputs: Sequence[object], catalog: Catalog) -> None:
    write(folder, plans_for(job, folder, inputs, catalog), catalog)
