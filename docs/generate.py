"""Rewrites the generated parts of the manual, between `<!-- KIND: NAME -->` and `<!-- end -->`."""

import re
import typing
from collections.abc import Iterator
from pathlib import Path

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from run_party import CATALOG, COMMANDS
from runtime.config import loader
from runtime.config.schema import Config
from runtime.part import protocols_of
from runtime.protocol import diagram, messages
from runtime.scaffold import as_yaml
from runtime.sim.experiments.design import Point

ROOT = Path(__file__).parents[1]
MARKED = re.compile(r"(<!-- (diagram|settings|messages|commands|point): (\S+) -->\n).*?(<!-- end -->)", re.S)
PROTOCOLS = {protocol.name: protocol for job in CATALOG.jobs.values() for protocol in protocols_of(job)}


def _row(*cells: object) -> str:
    return "| " + " | ".join(" ".join(str(cell).split()).replace("|", r"\|") for cell in cells) + " |"


def _table(header: list[str], rows: list[list[object]]) -> str:
    return "\n".join([_row(*header), "|---" * len(header) + "|", *(_row(*row) for row in rows)]) + "\n"


def _choices(annotation: object) -> list[object]:
    if typing.get_origin(annotation) is typing.Literal:
        return list(typing.get_args(annotation))
    return [choice for argument in typing.get_args(annotation) for choice in _choices(argument)]


def _keys(model: type[BaseModel], prefix: str) -> Iterator[list[object]]:
    for name, field in model.model_fields.items():
        inner = list(loader.models_in(field.annotation))
        if field.description or not inner:
            derived = field.is_required() and "By default" in (field.description or "")
            default = None if field.is_required() else field.get_default(call_default_factory=True)
            shown = (
                "required"
                if field.is_required() and not derived
                else f"`{as_yaml(default)}`"
                if default not in (None, [], {})
                else ""
            )
            choices = ", ".join(f"`{choice}`" for choice in _choices(field.annotation) if not inner)
            yield [
                f"`{prefix}{name}`",
                shown,
                (field.description or "") + (f" ({choices})" if choices else ""),
            ]
        for nested in inner:
            yield from _keys(nested, f"{prefix}{name}." + "NAME." * str(field.annotation).count("dict["))


def settings(_name: str) -> str:
    parts = [("Every party", _keys(Config, ""))]
    roles: dict[type[BaseModel], dict[str, None]] = {}
    for job in CATALOG.jobs.values():
        for role, sections in job.roles.items():
            for section in sections:
                roles.setdefault(section, {})[role] = None
    parts += [
        (f"`{kind.key}` ({', '.join(own)})", _keys(kind, f"{kind.key}.")) for kind, own in roles.items()
    ]
    return "\n".join(
        f"## {title}\n\n{_table(['Key', 'Default', 'Meaning'], list(rows))}" for title, rows in parts
    )


def _wire_type(annotation: object, metadata: list[object]) -> str:
    arrays = {"octets": messages.Octets, "words": messages.Words, "positions": messages.Positions}
    for name, alias in {**arrays, "token": messages.Token}.items():
        if metadata and metadata == FieldInfo.from_annotation(alias).metadata:
            return name
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is typing.Annotated:
        field = FieldInfo.from_annotation(annotation)
        return _wire_type(field.annotation, field.metadata)
    if origin is typing.Literal:
        return " or ".join(as_yaml(choice) for choice in arguments)
    inner = [_wire_type(argument, []) for argument in arguments]
    if origin in (list, dict):
        return f"[{inner[0]}]" if origin is list else "{" + ": ".join(inner) + "}"
    if inner:
        return " or ".join(inner)
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return "{" + _fields(annotation) + "}"
    return "nil" if annotation is type(None) else getattr(annotation, "__name__", "any")


def _fields(model: type[BaseModel]) -> str:
    return ", ".join(
        f"{name}: {_wire_type(f.annotation, f.metadata)}" for name, f in model.model_fields.items()
    )


def message_tables(_name: str) -> str:
    parts = []
    for name, protocol in PROTOCOLS.items():
        kinds = dict.fromkeys(step.message for step in protocol.steps)
        rows: list[list[object]] = [
            [kind.__name__, f"`{_fields(kind)}`" if kind.model_fields else ""] for kind in kinds
        ]
        parts.append(
            f"## {name}\n\nRoles: {', '.join(protocol.roles)}.\n\n{_table(['Message', 'Fields'], rows)}"
        )
    return "\n".join(parts)


WRITERS = {
    "diagram": lambda name: f"```mermaid\n{diagram.mermaid(PROTOCOLS[name])}```\n",
    "settings": settings,
    "messages": message_tables,
    "point": lambda _name: _table(["Key", "Default", "Meaning"], list(_keys(Point, ""))),
    "commands": lambda _name: _table(["Command", "Does"], [[f"`{c.name}`", c.summary] for c in COMMANDS]),
}


def pages() -> list[Path]:
    return [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def regenerated(text: str) -> str:
    return MARKED.sub(lambda found: found[1] + WRITERS[found[2]](found[3]) + found[4], text)


if __name__ == "__main__":
    for page in pages():
        page.write_text(regenerated(page.read_text()))
