"""Carries one node's connections to the brokers, and can cut them in either direction.

Run as `relay.py FROM:TO...`, with ports on loopback. Each line on standard input names the
directions that are cut from then on: `out`, `in`, both or none. As on a network that drops packets,
nobody is told of a cut, and what was sent meanwhile arrives afterwards if its connection is open.
"""

import asyncio
import sys
from functools import partial

cut: set[str] = set()
ends: set["End"] = set()


class End(asyncio.Protocol):
    """One side of a connection. What it receives goes in `direction`."""

    def __init__(self, direction: str, other: "End | None" = None) -> None:
        self.direction = direction
        self.other = other
        self.transport: asyncio.Transport | None = None
        self.held: list[bytes] = []

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        assert isinstance(transport, asyncio.Transport)
        self.transport = transport
        ends.add(self)

    def data_received(self, data: bytes) -> None:
        self.held.append(data)
        self.forward()

    def forward(self) -> None:
        if self.held and self.direction not in cut and self.other and self.other.transport:
            self.other.transport.writelines(self.held)
            self.held = []

    def connection_lost(self, exc: Exception | None) -> None:
        ends.discard(self)
        if self.other and self.other.transport:
            self.other.transport.close()


class NodeEnd(End):
    def __init__(self, broker_port: int) -> None:
        super().__init__("out")
        self.connecting = asyncio.create_task(self.connect(broker_port))

    async def connect(self, port: int) -> None:
        loop = asyncio.get_running_loop()
        try:
            transport, self.other = await loop.create_connection(
                partial(End, "in", self), "127.0.0.1", port
            )
        except OSError:
            if self.transport:
                self.transport.close()
            return
        if self not in ends:
            transport.close()
        self.forward()


async def main() -> None:
    loop = asyncio.get_running_loop()
    for pair in sys.argv[1:]:
        own_port, broker_port = map(int, pair.split(":"))
        await loop.create_server(partial(NodeEnd, broker_port), "127.0.0.1", own_port)
    while line := await asyncio.to_thread(sys.stdin.readline):
        cut.clear()
        cut.update(line.split())
        for end in list(ends):
            end.forward()


if __name__ == "__main__":
    asyncio.run(main())
