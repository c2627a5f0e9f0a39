"""Filling a template. All values are escaped, and no code here or in a template marks one as safe."""

from collections.abc import Sequence
from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined

_UNKNOWN = "\N{EN DASH}"


def number(value: float | None, spec: str = ".3f") -> str:
    return _UNKNOWN if value is None else format(value, spec).replace("-", "\N{MINUS SIGN}")


def span(interval: Sequence[float] | None, spec: str = ".3f") -> str:
    return " to ".join(number(end, spec) for end in interval or ())


def share(value: float | None, whole: float) -> str:
    """A length within a bar, in percent."""
    return f"{100 * min(max((value or 0) / (whole or 1), 0), 1):.1f}"


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(number=number, span=span, share=share)
    return environment


def render(template: str, **values: object) -> str:
    return _environment().get_template(template).render(values)
