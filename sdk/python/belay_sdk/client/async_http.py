"""One HTTP request on asyncio. The standard library has no client for that, and this package needs
no other."""

from __future__ import annotations

import asyncio
import http.client
import io
from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager
from typing import TypeVar

from .operations import SILENCE_SECONDS, Operation
from .server import Server

T = TypeVar("T")
READ_BYTES = 1 << 16


async def _in_time(step: Awaitable[T]) -> T:
    try:
        return await asyncio.wait_for(step, SILENCE_SECONDS)
    except asyncio.TimeoutError:  # noqa: UP041 (before Python 3.11, it is no OSError)
        raise TimeoutError("timed out") from None


class Exchange:
    """A connection that carries one request and its response."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self._writer = writer
        self._is_chunked = False
        # How many bytes of the body, or of its chunk, are still to come, if that is known.
        self._left: int | None = None
        self._unread = bytearray()

    async def request(self, server: Server, operation: Operation) -> int:
        """Sends the request, and returns the response's status."""
        own = {"Connection": "close", "Content-Length": str(len(operation.body))}
        headers = server.headers | operation.headers | own
        head = [f"{operation.method} {server.prefix}{operation.target} HTTP/1.1"]
        head += [f"{name}: {value}" for name, value in headers.items()]
        self._writer.write("\r\n".join([*head, "", ""]).encode() + operation.body)
        response = io.BytesIO(await _in_time(self._reader.readuntil(b"\r\n\r\n")))
        status_line = response.readline()
        if not (status_line.startswith(b"HTTP/1.") and status_line[9:12].isdigit()):
            raise http.client.BadStatusLine(status_line.decode(errors="replace"))
        fields = http.client.parse_headers(response)
        self._is_chunked = fields.get("Transfer-Encoding", "").lower() == "chunked"
        length = "0" if self._is_chunked else fields.get("Content-Length")
        self._left = None if length is None else int(length)
        return int(status_line[9:12])

    async def read(self) -> bytes:
        """Reads the whole body."""
        while piece := await self._piece():
            self._unread += piece
        return bytes(self._unread)

    async def readline(self) -> bytes:
        """Reads the body's next line, or what is left at its end."""
        end = self._unread.find(b"\n")
        while end < 0 and (piece := await self._piece()):
            self._unread += piece
            end = self._unread.find(b"\n", len(self._unread) - len(piece))
        line = bytes(self._unread[: end + 1] if end >= 0 else self._unread)
        del self._unread[: len(line)]
        return line

    async def _piece(self) -> bytes:
        while self._is_chunked and self._left == 0:
            # An empty line ends each chunk.
            if size := (await _in_time(self._reader.readuntil(b"\r\n"))).strip():
                self._left = int(size.partition(b";")[0], 16)
                self._is_chunked = self._left > 0
        if self._left is None:
            return await _in_time(self._reader.read(READ_BYTES))
        piece = await _in_time(self._reader.read(min(self._left, READ_BYTES)))
        if self._left and not piece:
            raise EOFError("the response broke off")
        self._left -= len(piece)
        return piece


@asynccontextmanager
async def connect(server: Server) -> AsyncIterator[Exchange]:
    opening = asyncio.open_connection(server.host, server.port, ssl=server.tls)
    reader, writer = await _in_time(opening)
    try:
        yield Exchange(reader, writer)
    finally:
        writer.transport.abort()
