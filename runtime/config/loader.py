"""Reading YAML into validated settings, with errors that name the file and the key."""

import difflib
import typing
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, Field, ValidationError, create_model
from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode

from runtime.config.schema import Config
from runtime.errors import InputError
from runtime.job import Catalog

MAX_CONFIG_BYTES = 1 << 20
_MOST_EXPANDED = 4 << 20
_NODE_BYTES = 16
B = TypeVar("B", bound=BaseModel)


def _expanded_size(node: Node, known: dict[Node, int]) -> int:
    """With every alias written out, as merging and validating do. Each node is visited once."""
    if isinstance(node, ScalarNode):
        return _NODE_BYTES + len(node.value)
    if node not in known:
        known[node], children = _MOST_EXPANDED, node.value  # One that holds itself has no end.
        if isinstance(node, MappingNode):
            if nested := [key for key, _ in node.value if not isinstance(key, ScalarNode)]:
                raise MarkedYAMLError(problem="a key is a list or a map", problem_mark=nested[0].start_mark)
            children = [child for pair in node.value for child in pair]
        known[node] = _NODE_BYTES + sum(_expanded_size(child, known) for child in children)
    if known[node] >= _MOST_EXPANDED:
        problem = f"with its aliases written out, it would be over {_MOST_EXPANDED >> 20} MiB"
        raise MarkedYAMLError(problem=problem, problem_mark=node.start_mark)
    return known[node]


def parse_yaml(text: str | bytes, source: object) -> Any:
    yaml = YAML(typ="safe", pure=True)
    try:
        if (root := yaml.compose(text)) is None:
            return None
        _expanded_size(root, {})
        return yaml.constructor.construct_document(root)
    except Exception as error:  # ruamel lets a KeyError out for `!!bool maybe`, and others like it.
        mark = getattr(error, "problem_mark", None)
        place = f"{source}, line {mark.line + 1}" if mark else source
        problem = (getattr(error, "problem", None) or "it cannot be parsed").split(" with value")[0]
        raise InputError(f"{place}: not valid YAML: {problem}") from None


def read_yaml(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            text = file.read(MAX_CONFIG_BYTES + 1)
    except OSError as error:
        hint = "name one of the .yaml files in it." if path.is_dir() else None
        raise InputError(f"{path}: {error.strerror}", hint) from None
    if len(text) > MAX_CONFIG_BYTES:
        raise InputError(f"{path}: a config may hold at most {MAX_CONFIG_BYTES} bytes")
    document = parse_yaml(text, path)
    if not isinstance(document, dict):
        raise InputError(f"{path}: expected keys and values")
    return document


def models_in(annotation: object) -> Iterator[type[BaseModel]]:
    if typing.get_origin(annotation) is None and isinstance(annotation, type):
        if issubclass(annotation, BaseModel):
            yield annotation
    else:
        for argument in typing.get_args(annotation):
            yield from models_in(argument)


def _keys(model: type[BaseModel], prefix: str = "") -> Iterator[str]:
    for name, field in model.model_fields.items():
        yield prefix + name
        names = "NAME." if typing.get_origin(field.annotation) is dict else ""
        for inner in models_in(field.annotation):
            yield from _keys(inner, f"{prefix}{name}.{names}")


def validate(model: type[B], document: dict[str, Any], path: Path) -> B:
    try:
        return model.model_validate(document, context={"folder": path.parent})
    except ValidationError as error:
        # A misspelled key also makes the right one missing, and is the better thing to name.
        problem = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
    key = ".".join(map(str, problem["loc"]))
    if problem["type"] == "extra_forbidden":
        places = {known.rpartition(".")[2]: known for known in _keys(model)}
        close = difflib.get_close_matches(str(problem["loc"][-1]), places, 1)
        raise InputError(
            f'{path}: unknown key "{key}"', f'did you mean "{places[close[0]]}"?' if close else None
        )
    if problem["type"] == "missing":
        raise InputError(f'{path}: the key "{key}" is missing')
    where = f'{path}, key "{key}"' if key else path
    raise InputError(f"{where}: {problem['msg'].removeprefix('Value error, ')}")


@cache
def model_for(catalog: Catalog, role: str) -> type[Config]:
    fields: dict[str, Any] = {
        section.key: (
            (section | None, None)
            if any(field.is_required() for field in section.model_fields.values())
            else (section, Field(default_factory=section))
        )
        for job in catalog.jobs.values()
        for section in job.roles.get(role, ())
    }
    return create_model("RoleConfig", __base__=Config, **fields)


def override(document: dict[str, Any], assignment: str) -> None:
    key, equals, text = assignment.partition("=")
    if not equals:
        raise InputError(f"--set {key}: write it as KEY=VALUE")
    *parents, last = key.split(".")
    for parent in parents:
        if not isinstance(section := document.get(parent), dict | None):
            raise InputError(f'--set {key}: "{parent}" has no keys under it')
        document[parent] = dict(section or {})  # A copy, since an alias may share it with another key.
        document = document[parent]
    document[last] = parse_yaml(text, f"--set {key}")


def load(path: Path, catalog: Catalog, overrides: Sequence[str] = ()) -> Config:
    """`overrides` are KEY=VALUE, with dots between nested keys and YAML for the value."""
    document = read_yaml(path)
    overrides = [overrides] if isinstance(overrides, str) else overrides
    for assignment in overrides:
        override(document, assignment)
    role = document.get("role")
    if role not in catalog.roles:
        raise InputError(f'{path}, key "role": it must be one of {", ".join(catalog.roles)}')
    name = document.setdefault("name", path.stem)
    model = model_for(catalog, role)
    # A section whose keys are all commented out reads as null.
    document = {key: value for key, value in document.items() if value is not None}
    config = validate(model, {"store": f"state/{name}", "output": f"out/{name}", **document}, path)
    config._path, config._overrides = path, tuple(overrides)

    known = [job.name for job in catalog.jobs_of(role)]
    granted = [job for grants in config.policy.values() for job in grants]
    for key, jobs in (("jobs", config.jobs), ("policy", granted)):
        if unknown := [job for job in jobs if job not in known]:
            raise InputError(
                f'{path}, key "{key}": a {role} has no job "{unknown[0]}", only {", ".join(known)}'
            )
    for grants in config.policy.values():
        for job, grant in grants.items():
            if "ids" not in grant.model_fields_set:
                grants[job] = grant.model_copy(update={"ids": catalog.job(job).default_ids})
    for peer_name, peer in config.peers.items():
        if peer.role not in catalog.roles:
            raise InputError(
                f'{path}, key "peers.{peer_name}.role": it must be one of {", ".join(catalog.roles)}'
            )
    return config


def load_folder(folder: Path, catalog: Catalog, overrides: Sequence[str] = ()) -> list[Config]:
    """Every `*.yaml` in `folder`. `overrides` are PARTY.KEY=VALUE, where PARTY is a file's name."""
    paths = {path.stem: path for path in sorted(folder.glob("*.yaml"))}
    if not paths:
        raise InputError(f"{folder} holds no role configs", "make them with: run-party init")
    own: dict[str, list[str]] = {name: [] for name in paths}
    for override in [overrides] if isinstance(overrides, str) else overrides:
        name, _, assignment = override.partition(".")
        if name not in own:
            raise InputError(f'--set: there is no party "{name}", only {", ".join(paths)}')
        own[name].append(assignment)
    configs = [load(path, catalog, own[name]) for name, path in paths.items()]
    if len({config.name for config in configs}) < len(configs):
        raise InputError(f"two configs in {folder} have the same name")
    return configs
