"""A tap on the messages that a party receives."""

import msgpack


def read_tap(path):
    """Empties the file. An array is `[shape, bytes]`, as on the wire."""
    with path.open("r+b") as file:
        view = [tuple(entry) for entry in msgpack.Unpacker(file, max_buffer_size=0)]
        file.truncate(0)
    return view


def install_tap(path, patch=setattr):
    from runtime.net.exchange import Exchange

    take = Exchange.take
    path.touch()

    async def recording_take(self, role, accepts):
        envelope = await take(self, role, accepts)
        with path.open("ab") as file:
            file.write(msgpack.packb([role, envelope.name, envelope.fields]))
        return envelope

    patch(Exchange, "take", recording_take)
