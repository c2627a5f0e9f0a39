"""The command line, and the one place that hands the protocols to the runtime."""

import logging
import os
import sys
from argparse import ArgumentParser, Namespace
from importlib import import_module
from pathlib import Path
from typing import NoReturn

from protocols import serve
from runtime.compute.usage import ONE_BLAS_THREAD, importing
from runtime.errors import explain
from runtime.job import Catalog, Command, Request, config_arguments, publishing_arguments
from runtime.terminal import Escaping, printable

JOBS = (
    "protocols.join",
    "protocols.profile",
    "protocols.train",
    "protocols.predict",
    "protocols.lookup",
    "protocols.aggregate",
    "protocols.overlap",
)
CATALOG = Catalog(JOBS)
SAMPLES_MARK = ".samples"
"""In a folder with this file, `simulate` first writes the sample tables to `data/`."""


def init(arguments: Namespace, catalog: Catalog) -> None:
    from runtime import scaffold

    plans = catalog.jobs[arguments.job].plan(arguments)
    scaffold.write(arguments.folder, plans, catalog)
    print(f"wrote {', '.join(f'{plan.name}.yaml' for plan in plans)} in {arguments.folder}")
    print(f"next: run-party simulate {arguments.folder}")


def simulate(arguments: Namespace, catalog: Catalog, level: int = logging.INFO) -> None:
    import asyncio

    from runtime import logs, report
    from runtime.sim import simulation
    from runtime.tasks import interruptibly

    folder: Path = arguments.folder
    if (folder / SAMPLES_MARK).exists():
        from protocols.trials.samples import write_samples

        write_samples(folder / "data")
    running = simulation.simulate(
        folder, catalog, logs.make_log(level), arguments.set, request=Request.of(arguments)
    )
    print(report.as_text(asyncio.run(interruptibly(running))))
    print(f"\nresults and report.json are in {folder / 'out'}")


def demo(arguments: Namespace, catalog: Catalog) -> None:
    from protocols.trials.samples import write_samples
    from runtime import scaffold

    folder: Path = arguments.folder
    data = folder.absolute() / "data"
    if not (folder / SAMPLES_MARK).exists():
        scaffold.require_unused(folder)
        write_samples(data)
        inputs = ["--provider", f"{data}/bureau.csv", "--client", f"{data}/bank_a.csv"]
        inputs += ["--id", "customer_id", "--label", "defaulted", "--score", f"{data}/applicants.csv"]
        provider, cloud, client = scaffold.plans_for("predict", folder, inputs, catalog)
        provider.values["policy"]["client"]["profile"] = {}
        client.values["jobs"].insert(1, "profile")
        scaffold.write(folder, [provider, cloud, client], catalog)
        (folder / SAMPLES_MARK).touch()
    print("A credit bureau, a bank and a helper, each as a process of its own.\n", flush=True)
    simulate(Namespace(folder=folder, set=[]), catalog, logging.WARNING)


def _demo_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "folder", nargs="?", default=Path("demo"), type=Path, metavar="DIR", help="default: demo"
    )


def _init_arguments(parser: ArgumentParser) -> None:
    jobs = parser.add_subparsers(dest="job", required=True, metavar="JOB")
    for job in CATALOG.jobs.values():
        job.init_arguments(jobs.add_parser(job.name, help=job.summary, description=job.summary))


def _simulate_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="DIR", help="a folder of role configs")
    parser.add_argument(
        "--set", action="append", default=[], metavar="PARTY.KEY=VALUE", help="override a setting"
    )
    publishing_arguments(parser)


def _publish_arguments(parser: ArgumentParser) -> None:
    config_arguments(parser)
    publishing_arguments(parser)


def _keygen_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", help="writes NAME.crt and NAME.key")
    parser.add_argument(
        "--dir", dest="folder", type=Path, default=Path("identities"), help="default: identities"
    )
    parser.add_argument("--days", type=int, default=825, help="how long it is valid (default: 825)")


def _status_arguments(parser: ArgumentParser) -> None:
    config_arguments(parser)
    parser.add_argument("--all", action="store_true", help="list every stored join and model")


def _remove_arguments(parser: ArgumentParser) -> None:
    config_arguments(parser)
    parser.add_argument("id", metavar="ID", help="as status shows it")


def _experiment_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE", help="a YAML sweep")
    parser.add_argument("-o", "--output", type=Path, metavar="DIR", help="default: results/<the file's name>")


COMMANDS = (
    Command(
        "demo", "Make sample credit tables and run every party on them", _demo_arguments, f"{__name__}:demo"
    ),
    Command("init", "Write commented configs and identities for a job", _init_arguments, f"{__name__}:init"),
    Command(
        "simulate",
        "Run each party of a folder as its own process",
        _simulate_arguments,
        f"{__name__}:simulate",
    ),
    Command("run", "Run one party", config_arguments, "runtime.cli.running:run"),
    Command(
        "check",
        "Check a party's config, certificates, data and links",
        config_arguments,
        "runtime.cli.commands:check",
    ),
    Command("keygen", "Make an identity", _keygen_arguments, "runtime.cli.commands:keygen"),
    Command(
        "status",
        "List versions, sessions and quota left",
        _status_arguments,
        "runtime.cli.commands:show_status",
    ),
    Command(
        "publish",
        "Have a running service take up its config and data",
        _publish_arguments,
        "runtime.cli.commands:publish",
    ),
    Command(
        "remove", "Remove an old version, join or model", _remove_arguments, "runtime.cli.commands:remove"
    ),
    Command(
        "experiment",
        "Run a sweep of simulations",
        _experiment_arguments,
        "runtime.sim.experiments.sweep:command",
    ),
    *(command for job in CATALOG.jobs.values() for command in job.commands),
    *serve.COMMANDS,
)


def _parser() -> ArgumentParser:
    parser = ArgumentParser(
        prog="run-party",
        description="Join, model and query data between organisations that may not pool it.",
        epilog="Exit status: 0 done, 1 failed, 2 bad config or input.",
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for command in COMMANDS:
        own = commands.add_parser(command.name, help=command.summary, description=command.summary)
        own.set_defaults(target=command.target)
        command.arguments(own)
    return parser


def main() -> NoReturn:
    os.environ.update({**ONE_BLAS_THREAD, **os.environ})
    words = sys.argv[1:] or ["--help"]
    arguments = _parser().parse_args(["run", *words] if words[0].endswith((".yaml", ".yml")) else words)
    module, _, function = arguments.target.partition(":")
    status, sys.stdout = 0, Escaping(sys.stdout)
    try:
        with importing():
            command = getattr(import_module(module), function)
        command(arguments, CATALOG)
        sys.stdout.flush()
    except (Exception, KeyboardInterrupt) as raised:
        from runtime import logs

        logs.clear_bars()
        error = explain(raised)
        sys.stdout.flush()
        for label, text in logs.describe(error).items():
            print(f"{label}: {printable(text)}", file=sys.stderr)
        status = error.exit_status
    os._exit(status)  # Without waiting for threads that compute for a session that has ended.


if __name__ == "__main__":
    main()
