"""An HTTP proxy that only tunnels, and only to the given places: proxy.py HOST:PORT ALLOWED..."""

import asyncio
import contextlib
import sys


async def copy(reader, writer):
    with contextlib.suppress(ConnectionError), contextlib.closing(writer):
        while data := await reader.read(1 << 16):
            writer.write(data)
            await writer.drain()


async def tunnel(reader, writer):
    method, target, _ = (await reader.readuntil(b"\r\n\r\n")).decode().split(" ", 2)
    with contextlib.suppress(ConnectionError), contextlib.closing(writer):
        if method == "CONNECT" and target in sys.argv[2:]:
            far_reader, far_writer = await asyncio.open_connection(*target.split(":"))
            print(target, flush=True)
            writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
            await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))
        else:
            writer.write(b"HTTP/1.1 403 Forbidden\r\n\r\n")


async def main():
    server = await asyncio.start_server(tunnel, *sys.argv[1].split(":"))
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main())
