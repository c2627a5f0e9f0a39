"""Writing a folder of commented role configs, with an identity for each party."""

import io
import sys
import textwrap
from argparse import ArgumentParser
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn

from pydantic import BaseModel
from pydantic_core import to_jsonable_python
from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap

from runtime.config import loader
from runtime.errors import InputError
from runtime.job import Catalog, PartyPlan
from runtime.net import identity

_FIRST_PORT = 7101
_Comments = list[tuple[str, int]]
"""Lines, each with its indent, that wait for the next key to stand above."""


def _dump(document: object, yaml: YAML, one_line: bool | None) -> str:
    """With `one_line` None, only the innermost lists and maps stand on one line."""
    yaml.width, yaml.default_flow_style = sys.maxsize, one_line
    yaml.representer.sort_base_mapping_type_on_output = False
    yaml.dump(document, text := io.StringIO())
    return text.getvalue()


def as_yaml(value: object) -> str:
    """One line of YAML. It is dumped inside a list, since a lone scalar gets an end-of-document mark."""
    return _dump([to_jsonable_python(value)], YAML(typ="safe", pure=True), True).strip()[1:-1]


def _commented(model: type[BaseModel], values: Mapping[str, Any], indent: int, waiting: _Comments) -> Any:
    """The keys that are set and, inside a section, the others as comments with their defaults."""
    section = CommentedMap()
    section.fa.set_block_style()
    for key, field in model.model_fields.items():
        if key not in values and not indent:
            continue
        lines = textwrap.wrap(" ".join((field.description or "").split()), 100)
        waiting += [(line, indent) for line in (lines if indent else ["\n", *lines])]
        if key not in values:
            default = "" if field.is_required() else as_yaml(field.get_default(call_default_factory=True))
            waiting.append((f"{key}: {default}", indent))
            continue
        while waiting:
            section.yaml_set_comment_before_after_key(key, *waiting.pop(0))
        value, inner = to_jsonable_python(values[key]), next(loader.models_in(field.annotation), None)
        if isinstance(value, dict) and inner and value.keys() <= inner.model_fields.keys():
            value = _commented(inner, value, indent + 2, waiting)
        section[key] = value
    return section or None  # Not {}, under which no key could be uncommented.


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
            | (
                {"address": addresses[other.name]}
                if other.name in addresses and other.role != plan.role
                else {}
            )
            for other in plans
            if other.role != plan.role or other.name in plan.fellows
        }
        values = {"role": plan.role, "identity": {"certificate": certificate, "key": key}, "peers": peers}
        values |= {"listen": addresses[plan.name]} if plan.name in addresses else {}
        waiting = [(f"The role config of {plan.name}. Relative paths start at this folder.", 0)]
        config = _commented(loader.model_for(catalog, plan.role), {**values, **plan.values}, 0, waiting)
        last_comments = "".join(f"{' ' * indent}# {line}\n" for line, indent in waiting)
        (folder / f"{plan.name}.yaml").write_text(_dump(config, YAML(), None) + last_comments, "utf-8")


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
