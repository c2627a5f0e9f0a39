"""Finding what is wrong with a party's config, certificates, data or links, without running a job."""

import contextlib
from collections.abc import Callable, Iterator
from datetime import UTC, datetime

from runtime.errors import BlindjoinError, InputError
from runtime.job import Catalog
from runtime.net import listener
from runtime.part import part_of, protocols_of
from runtime.party import Party
from runtime.protocol.steps import Protocol
from runtime.service import control
from runtime.session import hello_of, members_for
from runtime.store.store import new_token
from runtime.terminal import one_line

_EXPIRY_NOTICE_DAYS = 30


class Findings:
    def __init__(self, show: Callable[[str], None]) -> None:
        self.errors: list[BlindjoinError] = []
        self._show = show

    @contextlib.contextmanager
    def checking(self, subject: str) -> Iterator[list[str]]:
        details: list[str] = []
        try:
            yield details
        except BlindjoinError as error:
            self.errors.append(error)
            lines = [f"FAIL  {subject}: {error.message}", *[f"hint: {error.hint}"] * bool(error.hint)]
        else:
            lines = [f"ok    {subject}", *details]
        self._show("\n      ".join(map(one_line, lines)))


def _check_certificates(party: Party, findings: Findings) -> None:
    for name, certificate in {"this party": party.trust.own, **party.trust.peers}.items():
        with findings.checking(f"certificate of {name}") as details:
            certificate.require_valid()
            days = (certificate.expires - datetime.now(UTC)).days
            soon = f", in {days} days: replace it now" if days < _EXPIRY_NOTICE_DAYS else ""
            details.append(
                f"fingerprint {certificate.fingerprint}, expires {certificate.expires:%Y-%m-%d}{soon}"
            )
    with findings.checking("private key"):
        party.trust.listening()
        if party.config.identity.key.stat().st_mode & 0o077:
            raise InputError(f"others can read {party.config.identity.key}", "chmod 600 it.")


def _check_listening(party: Party, findings: Findings, address: str) -> None:
    with findings.checking(f"listening on {address}") as details:
        if control.service_pid(party.store.root):
            details.append("the service is running")
        else:
            listener.bind(address).close()


async def _check_links(
    party: Party, findings: Findings, protocol: Protocol, plural: set[str], failed: set[str]
) -> None:
    """A config may have several peers of a `plural` role. A protocol that seats one is tried with each."""
    config = party.config
    for role in protocol.partners(config.role):
        names = config.peers_in(role)
        for name in names if role in plural and len(names) > 1 else [""]:
            if (peer := name or f"the {role}") not in failed:
                failed.add(peer)
                with findings.checking(f"link to {peer}, for {protocol.name}"):
                    dialled = name or config.only_peer(role)
                    one_each = {own: config.peers_in(own)[:1] for own in plural} | {role: [dialled]}
                    chosen = [one[0] for own, one in one_each.items() if one and own not in protocol.several]
                    members = members_for(party, protocol, chosen)
                    hello = hello_of(party, protocol, new_token(), members, probe=True, to=dialled)
                    link = await party.dialer.dial(config, party.trust, dialled, hello)
                    await link.close()
                    failed.remove(peer)


async def check(party: Party, catalog: Catalog, show: Callable[[str], None]) -> list[BlindjoinError]:
    config, findings = party.config, Findings(show)
    show(f"ok    {config.path}")
    _check_certificates(party, findings)
    if config.listen:
        _check_listening(party, findings, config.listen)
    failed: set[str] = set()
    jobs = catalog.jobs_of(config.role)
    plural = {role for job in jobs for protocol in protocols_of(job) for role in protocol.several}
    for job in jobs:
        if config.jobs or config.policy:
            in_use = job.name in config.jobs or config.grants(job.name)
        else:
            in_use = all(config.peers_in(role) for role in job.roles if role != config.role)
        if not in_use:
            continue
        if check_input := part_of(job, config.role).check:
            with findings.checking(f"input of {job.name}") as details:
                details += await party.workers.run(check_input, party)
        for protocol in protocols_of(job):
            if protocol.roles[0] == config.role:
                await _check_links(party, findings, protocol, plural, failed)
    return findings.errors
