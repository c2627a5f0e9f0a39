"""Whether a service lets a dialler into a session. The certificate decides who the dialler is."""

from collections.abc import Mapping

from runtime import handshake, policy
from runtime.errors import RefusedError
from runtime.handshake import Hello
from runtime.job import Answer
from runtime.party import Party


def admit(
    party: Party, answers: Mapping[str, tuple[str, Answer]], name: str, hello: Hello
) -> tuple[str, Answer]:
    """The job and the answer that `hello` from the peer `name` calls for, or a refusal."""
    config, trust = party.config, party.trust
    pinned_role = config.peers[name].role
    if hello.role != pinned_role:
        raise RefusedError(f"this certificate is pinned for the role {pinned_role}, not {hello.role}")
    if hello.protocol not in answers:
        raise RefusedError(f"a {config.role} does not answer {hello.protocol}")
    job, answer = answers[hello.protocol]
    protocol = answer.protocol
    if not protocol.dials(hello.role, config.role):
        raise RefusedError(f"a {hello.role} has no part in {protocol.name}")
    if (
        hello.members.keys() != set(protocol.roles)
        or hello.members[hello.role] != trust.peers[name].fingerprint
        or hello.members[config.role] != trust.own.fingerprint
    ):
        raise RefusedError("the members of the session are not those of this link")
    for role in protocol.partners(config.role):
        member = trust.names.get(hello.members[role])
        if member is None or config.peers[member].role != role:
            raise RefusedError(f"it has not pinned the certificate of this session's {role} for that role")
    handshake.compare_terms(protocol.terms(config), config.role, hello)
    if answer.needs_grant:
        policy.grant_for(config, trust.names[hello.members[protocol.roles[0]]], job)
    return job, answer
