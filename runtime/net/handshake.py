"""The first frame each way on a link: wire version, session, members and shared settings."""

from typing import Annotated

from pydantic import Field

from runtime.errors import ProtocolError, RefusedError
from runtime.net.link import Frame, Link
from runtime.protocol import messages
from runtime.protocol.messages import Message, Token
from runtime.protocol.steps import Terms

WIRE_VERSION = 2
PATH = "/blindjoin"
HELLO_S = 10.0
_Label = Annotated[str, Field(pattern=r"^[A-Za-z0-9_. -]{1,64}$")]


class Hello(Message):
    wire: int
    protocol: _Label
    session: Token
    role: _Label
    """The sender's seat."""
    members: dict[_Label, Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]]
    """For each seat, the fingerprint of the certificate that takes it."""
    terms: dict[_Label, _Label | int]
    greeting: dict[_Label, _Label]
    """What a service says of its data to a dialler that it lets in."""
    probe: bool
    """The dialler only checks that it would be let in."""

    def seat_of(self, fingerprint: str) -> str:
        """Empty for a party that is no member."""
        return next((seat for seat, own in self.members.items() if own == fingerprint), "")


async def send_hello(link: Link, hello: Hello) -> None:
    await link.write(Frame.HELLO, messages.pack(hello))


async def receive_hello(link: Link) -> Hello:
    frame, body = await link.read()
    fields = messages.unpack(body) if frame == Frame.HELLO else None
    if not isinstance(fields, dict) or type(fields.get("wire")) is not int:
        raise ProtocolError(f"{link.peer} did not start with a hello")
    if fields["wire"] != WIRE_VERSION:
        raise RefusedError(f"the wire versions differ: {WIRE_VERSION} here, {fields['wire']} at {link.peer}")
    return messages.validate(Hello, fields)


def compare_terms(own: Terms, role: str, hello: Hello) -> None:
    for key, value in own.items():
        if hello.terms.get(key, value) != value:
            raise RefusedError(
                f'the setting "{key}" differs: {value} at the {role}, {hello.terms[key]} at the {hello.role}'
            )
