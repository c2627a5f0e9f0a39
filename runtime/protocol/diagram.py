"""A protocol's table as a Mermaid sequence diagram."""

from collections.abc import Iterator

from runtime.protocol.steps import Entry, ForEach, Group, OneOf, Protocol, Repeat, Step, Together


def _lines(entry: Entry) -> Iterator[str]:
    if isinstance(entry, Step):
        stream = " (stream)" if entry.streamed else ""
        yield f"{entry.sender}->>{entry.receiver}: {entry.message.__name__}{stream}"
    elif isinstance(entry, OneOf | Together):
        first, further = ("alt", "else") if isinstance(entry, OneOf) else ("par", "and")
        for index, branch in enumerate(entry.entries):
            titles = [entry.title if index == 0 else "", branch.title if type(branch) is Group else ""]
            yield f"{further if index else first} {': '.join(filter(None, titles))}".rstrip()
            yield from (f"  {line}" for line in _lines(branch))
        yield "end"
    elif isinstance(entry, Repeat | ForEach):
        yield f"loop {entry.title}" if isinstance(entry, Repeat) else f"par each {entry.title}"
        yield from (f"  {line}" for inner in entry.entries for line in _lines(inner))
        yield "end"
    else:
        yield from (line for inner in entry.entries for line in _lines(inner))


def mermaid(protocol: Protocol) -> str:
    lines = [f"participant {role}" for role in protocol.roles]
    lines += _lines(Group(protocol.name, *protocol.table))
    return "sequenceDiagram\n" + "".join(f"  {line}\n" for line in lines)
