"""The command `run`. It reads the config first, so that workers can start while the rest is imported."""

import contextlib
from argparse import Namespace
from pathlib import Path

from runtime.compute import usage
from runtime.compute.workers import Workers
from runtime.config import loader
from runtime.config.schema import Config
from runtime.job import Catalog
from runtime.settings import Section

_WORTH_WORKERS_BYTES = 100_000  # Some thousands of ids.


def _has_large_table(config: Config) -> bool:
    paths = (
        path for _, own in config if isinstance(own, Section) for _, path in own if isinstance(path, Path)
    )
    with contextlib.suppress(OSError):  # The job will say what is wrong with its file.
        return any(path.is_file() and path.stat().st_size >= _WORTH_WORKERS_BYTES for path in paths)
    return False


def run(arguments: Namespace, catalog: Catalog) -> None:
    config = loader.load(arguments.config, catalog, arguments.set)
    workers = Workers(config.workers)
    if _has_large_table(config):
        workers.head_start([module for name in config.jobs for module in catalog.jobs[name].worker_modules])
    with usage.importing():
        from runtime import logs, report
        from runtime.party import Party
        from runtime.service import host

    if own := host.run_interruptibly(host.run_party(Party(config, logs.make_log(), workers), catalog)):
        print(report.as_text(own))
