"""Whether a service lets a dialler into a session. The certificate decides who the dialler is."""

from collections.abc import Mapping

from runtime import policy
from runtime.errors import RefusedError
from runtime.net import handshake
from runtime.net.handshake import Hello
from runtime.part import Answer
from runtime.party import Party
from runtime.protocol.steps import role_of, seated_as


def admit(
    party: Party, answers: Mapping[str, tuple[str, Answer]], name: str, hello: Hello
) -> tuple[str, Answer]:
    """The job and the answer that `hello` from the peer `name` calls for, or a refusal."""
    config, trust, role = party.config, party.trust, role_of(hello.role)
    if role != (pinned_role := config.peers[name].role):
        raise RefusedError(f"this certificate is pinned for the role {pinned_role}, not {role}")
    if hello.protocol not in answers:
        raise RefusedError(f"a {config.role} does not answer {hello.protocol}")
    job, answer = answers[hello.protocol]
    if not answer.protocol.dials(role, config.role):
        raise RefusedError(f"a {role} has no part in {hello.protocol}")
    protocol = seated_as(answer.protocol, hello.members)
    own_seat = hello.seat_of(trust.own.fingerprint)
    if (
        protocol is None
        or len(set(hello.members.values())) < len(hello.members)
        or hello.seat_of(trust.peers[name].fingerprint) != hello.role
        or role_of(own_seat) != config.role
    ):
        raise RefusedError("the members of the session are not those of this link")
    for seat in protocol.known_to(own_seat):
        member = trust.names.get(hello.members[seat])
        if member is None or config.peers[member].role != role_of(seat):
            raise RefusedError(f"it has not pinned the certificate of this session's {seat} for that role")
    handshake.compare_terms(protocol.terms(config.towards(name)), config.role, hello)
    if answer.needs_grant:
        policy.grant_for(config, trust.names[hello.members[protocol.roles[0]]], job)
    return job, answer
