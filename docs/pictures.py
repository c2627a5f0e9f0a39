"""Remakes the pictures of the reports from the sample tables: `python -m docs.pictures`, with Chromium."""

import os
import subprocess
import tempfile
from pathlib import Path

from PIL import Image

import blindjoin
from protocols.trials.samples import write_samples

PLOTS = Path(__file__).parent / "plots"
WIDTH = 1120
_OFFLINE = "--no-first-run --disable-background-networking --disable-component-update --disable-sync"
_FLAGS = f"--headless --disable-gpu --disable-quic --hide-scrollbars {_OFFLINE}".split()


def photograph(page: Path, picture: Path, height: int) -> None:
    """The top of the page. A palette keeps the file small."""
    flags = [*_FLAGS, f"--user-data-dir={page.parent / 'browser'}", f"--window-size={WIDTH},{2 * height}"]
    if os.geteuid() == 0:
        flags.append("--no-sandbox")  # Chromium does not start as root without it.
    subprocess.run(
        ["chromium", *flags, f"--screenshot={picture}", page.as_uri()], check=True, capture_output=True
    )
    with Image.open(picture) as whole:
        top = whole.convert("RGB").crop((0, 0, WIDTH, height))
    top.quantize(128, Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE).save(picture, optimize=True)


def main(folder: Path) -> None:
    """The runs are those of the README."""
    write_samples(folder)
    tables = {"provider": folder / "bureau.csv", "client": folder / "bank_a.csv"}
    for job, options, report, height in (
        ("profile", {"by": "employment"}, "profile", 700),
        ("train", {"kind": "scorecard"}, "model", 794),
    ):
        blindjoin.init(job, folder / job, **tables, id="customer_id", label="defaulted", **options)
        blindjoin.simulate(folder / job)
        photograph(folder / job / "out" / "client" / f"{report}.html", PLOTS / f"{report}-report.png", height)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
