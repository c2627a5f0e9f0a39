"""Opens a table of any format, told by its first bytes."""

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path

from protocols.tables.fingerprint import unreadable
from protocols.tables.read import datasets
from protocols.tables.read.chunks import Reader
from protocols.tables.read.delimited import DelimitedFile
from protocols.tables.read.frames import as_frame, open_frame
from protocols.tables.read.parquet import open_parquet
from protocols.tables.read.workbooks import open_workbook
from protocols.tables.settings import DataSettings, Source
from runtime.errors import InputError

_FORMATS: dict[bytes, Callable[[Path, DataSettings], Reader]] = {
    rb"PAR1": open_parquet,
    rb"PK\x03\x04|\xd0\xcf\x11\xe0": open_workbook,
    rb"\x1f\x8b": lambda path, settings: DelimitedFile(path, settings, gzipped=True).reader(),
    rb"\0{12}\xc2\xea\x81\x60": partial(datasets.open_dataset, datasets.SAS),
    rb"HEADER RECORD\*{7}LIB": partial(datasets.open_dataset, datasets.SAS_TRANSPORT),
    rb"<stata_dta>|[\x68-\x73][\x01\x02]\x01\0": partial(datasets.open_dataset, datasets.STATA),
    rb"\$FL[23]": partial(datasets.open_dataset, datasets.SPSS),
}
_NOT_READ = {
    rb"(?i)(?:\xef\xbb\xbf)?\s*(?:<(?:!doctype|\?xml|html|head|meta|style|body|div|table)\b|MIME-Version:)": (
        "HTML or XML, whatever its name says"
    ),
    rb'(?:\xef\xbb\xbf)?\s*\[?\s*\{\s*"': "JSON",
    rb"BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf|Rar!\x1a|\x04\x22\x4d\x18": "packed, and not by gzip",
    rb"\*\*COMPRESSED\*\*": "a SAS CPORT file, which only SAS reads",
    rb"ARROW1|Obj\x01|ORC[\x00-\x1f]": "an Arrow, Avro or ORC file",
    rb"SQLite format 3|\0\x01\0\0Standard ": "a database",
    rb"%PDF-": "a PDF document",
}


def open_source(source: Source, settings: DataSettings) -> Reader:
    if isinstance(source, Reader):
        return source
    if not isinstance(source, Path | str):
        frame = as_frame(source)
        return open_frame("the data frame", frame.columns, frame.height, frame.slice)
    path = Path(source)
    try:
        with path.open("rb") as file:
            start = file.read(256)
    except OSError as error:
        raise unreadable(path, error) from None
    for pattern, opener in _FORMATS.items():
        if re.match(pattern, start):
            return opener(path, settings)
    for pattern, kind in _NOT_READ.items():
        if re.match(pattern, start):
            raise InputError(f"{path.name}: the file is {kind}.", "save its table as CSV, .xlsx or Parquet.")
    return DelimitedFile(path, settings, gzipped=False).reader()
