"""A server's address and token, and the form of its refusals."""

from __future__ import annotations

import http.client
import json
import os
import ssl
from urllib.parse import urlsplit

from .data import ApiError, RunError

DEFAULT_ADDRESS = "http://127.0.0.1:7700"
TOKEN_VARIABLE = "BELAY_TOKEN"
CA_VARIABLE = "BELAY_CA_FILE"
QUOTED_CHARS = 200
NETWORK_ERRORS = (OSError, EOFError, http.client.HTTPException)


class Server:
    """Where requests go. No redirect is followed, so the token goes nowhere else."""

    def __init__(self, address: str, token: str | None) -> None:
        url = urlsplit(address if "://" in address else f"http://{address}")
        if url.scheme not in ("http", "https") or not url.hostname or url.username or url.query:
            raise ValueError(f"that is not a server's address; write it as {DEFAULT_ADDRESS}")
        self.host: str = url.hostname
        self.port = url.port or (443 if url.scheme == "https" else 80)
        self.prefix = url.path.rstrip("/")
        self.address = f"{url.scheme}://{url.netloc}{self.prefix}"
        self.tls = _tls_context() if url.scheme == "https" else None
        self.headers = {"Host": url.netloc}
        token = (os.environ.get(TOKEN_VARIABLE, "") if token is None else token).strip()
        if not (token.isascii() and token.isprintable()):
            raise ValueError("a token has only printable ASCII characters; copy it again")
        if token:
            self.headers["Authorization"] = f"Bearer {token}"

    def connection(self, timeout: float) -> http.client.HTTPConnection:
        """Makes a connection, which opens at its first request."""
        if self.tls:
            return http.client.HTTPSConnection(
                self.host, self.port, timeout=timeout, context=self.tls
            )
        return http.client.HTTPConnection(self.host, self.port, timeout=timeout)


def _tls_context() -> ssl.SSLContext:
    """Trusts the system's CAs, and those in the file that BELAY_CA_FILE names."""
    context = ssl.create_default_context()
    if ca_file := os.environ.get(CA_VARIABLE):
        try:
            context.load_verify_locations(ca_file)
        except OSError as error:
            raise ValueError(f"{CA_VARIABLE} must name a PEM file of CAs: {error}") from error
    return context


def advice_for(error: BaseException) -> str:
    """Says what to do about a server that cannot be reached."""
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"for a private CA, set {CA_VARIABLE}"
    return "start `belay serve`, or correct the address"


def refusal(status: int, body: bytes) -> ApiError:
    """Reads a response that is no success. It may be a proxy's, and so not be JSON."""
    try:
        return ApiError(status, RunError.of(json.loads(body)["error"]))
    except (ValueError, LookupError, TypeError):
        text = body[:QUOTED_CHARS].decode(errors="replace")
        return ApiError(status, RunError(status, f"HTTP_{status}", text))


def is_transient(error: BaseException) -> bool:
    """Whether the same request may succeed later."""
    if isinstance(error, ApiError):
        return error.status in (408, 421, 429, 502, 503, 504)
    return isinstance(error, NETWORK_ERRORS) and not isinstance(error, ssl.SSLCertVerificationError)
