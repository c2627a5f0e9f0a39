"""`init` from Python: keywords become options, and data frames become files that a service can read."""

import contextlib
import os
from argparse import ArgumentParser
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import polars as pl

from protocols.tables.parse.series import text_of
from protocols.tables.read.frames import as_frame
from protocols.tables.write import write_table
from runtime import scaffold
from runtime.errors import InputError
from runtime.job import Catalog


def _words(parser: ArgumentParser, options: Mapping[str, object]) -> Iterator[object]:
    """A list repeats its option."""
    for key, value in options.items():
        option = "--" + key.replace("_", "-")
        if parser.get_default(key) is False:
            yield from [option] if value else []
        elif value is not None:
            for each in value if isinstance(value, list | tuple) else [value]:
                yield from (option, each)


def _saved(table: object, stem: Path, undo: contextlib.ExitStack) -> Path:
    frame = as_frame(table)
    frame = frame.with_columns(text_of(own).alias(own.name) for own in frame if own.dtype == pl.Object)
    path, number = stem.with_suffix(".parquet"), 1
    while path.exists():
        path = stem.with_name(f"{stem.name}{(number := number + 1)}.parquet")
    write_table(frame, path)
    undo.callback(path.unlink)
    return path


def init(
    job: str, folder: Path, inputs: Sequence[object], options: Mapping[str, object], catalog: Catalog
) -> None:
    catalog.job(job).init_arguments(parser := ArgumentParser())
    scaffold.require_unused(folder)
    words: list[str] = []
    with contextlib.ExitStack() as undo:
        for word in (*inputs, *_words(parser, options)):
            # Nothing but a plain value is ever made text, since an error would then show the rows.
            if not isinstance(word, str | int | float | os.PathLike):
                name = words[-1].removeprefix("--") if words else ""
                if not name.isidentifier():
                    raise InputError("a table has no name", "pass it by keyword, such as client=frame.")
                word = _saved(word, folder / "data" / name, undo)
            words.append(str(word))
        scaffold.init(job, folder, words, catalog)
        undo.pop_all()
