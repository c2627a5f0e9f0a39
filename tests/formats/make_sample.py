"""Makes a sample of every stored format: python -m tests.formats.make_sample NAME

Run it when a release changes a format, and keep the older samples. The tables are generated, so
the keys in the stores guard nothing. The identities are left out.
"""

import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

from run_party import CATALOG
from runtime.sim.experiments import trials
from runtime.sim.experiments.design import Point
from tests.support.commands import simulate

SAMPLES = Path(__file__).with_name("samples")
TABLES = {"rows": 120, "columns": 2, "batch": 110, "client_columns": 1, "overlap": 0.9}
RUNS = {
    "predict": ("predict", Point(**TABLES, exact=True)),
    "lookup": ("lookup", Point(**TABLES)),
    "lwr": (
        "join",
        Point(
            **TABLES,
            settings={
                "provider.join.mask": "lwr",
                "provider.join.candidate_filter": "client",
                "client.join.flow": "shuffled",
            },
        ),
    ),
    "aggregate": ("aggregate", Point(rows=100, columns=2)),
}


def without_owner(member):
    member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
    return member


if __name__ == "__main__":
    with (
        tempfile.TemporaryDirectory() as scratch,
        tarfile.open(SAMPLES / f"{sys.argv[1]}.tar.xz", "x:xz") as sample,
    ):
        for name, (job, point) in RUNS.items():
            folder = Path(scratch) / name
            folder.mkdir()
            simulate(folder, *trials.set_up(job, point, folder, CATALOG)[1])
            shutil.rmtree(folder / "identities")
            for log in folder.glob("out/*/log.jsonl"):
                log.unlink()
            sample.add(folder, name, filter=without_owner)
