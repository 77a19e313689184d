"""A proxy that holds each HTTP request back: delay.py SECONDS ADDRESS TARGET."""

import asyncio
import re
import sys
from contextlib import closing, suppress

REQUEST_LINE = re.compile(rb"[A-Z]{3,6} /\S* HTTP/1\.1\r\n")
CHUNK_BYTES = 1 << 20


async def relay(source: asyncio.StreamReader, sink: asyncio.StreamWriter, delay: float) -> None:
    with closing(sink), suppress(ConnectionError):
        while data := await source.read(CHUNK_BYTES):
            if delay and REQUEST_LINE.match(data):
                await asyncio.sleep(delay)
            sink.write(data)
            await sink.drain()


async def serve(seconds: str, address: str, target: str) -> None:
    async def accept(asked: asyncio.StreamReader, answer: asyncio.StreamWriter) -> None:
        host, port = target.split(":")
        answered, ask = await asyncio.open_connection(host, port, limit=CHUNK_BYTES)
        await asyncio.gather(relay(asked, ask, float(seconds)), relay(answered, answer, 0))

    host, port = address.split(":")
    server = await asyncio.start_server(accept, host, int(port), limit=CHUNK_BYTES, backlog=1024)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(serve(*sys.argv[1:]))
