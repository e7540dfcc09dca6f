"""A loopback HTTP/1.1 proxy that slows, counts and breaks requests to S3 or to Azurite.

    python3 tests/s3proxy.py --upstream-port 9000 --latency-ms 20 --seed 1

It takes a free port unless ``--port`` is given, and prints its URL once it listens.
Requests pass through unchanged (``Host`` included), so signatures hold; use
path-style addressing. Bodies are buffered in memory. Control paths, all JSON:

    GET  /_proxy/stats    requests and body bytes by verb, and faults fired
    POST /_proxy/reset    return the stats and zero them
    POST /_proxy/config   set any of "latency_ms", "seed", "faults"
    POST /_proxy/release  end the stalls in progress early

"faults" replaces the list of rules; the first that matches a request fires:

    {"faults": [{"kind": "lose-reply", "verb": "PUT", "key": "snapshot-", "count": 1}]}

``lose-reply`` forwards, then answers 500 (or hangs up, with ``"drop": true``);
``cut-reply`` forwards, then hangs up halfway through the body; ``refuse`` answers 503
and ``conflict`` 409, without forwarding; ``answer`` replies with ``text``;
``stall`` waits ``ms``, then forwards.
A rule lets ``skip`` matches pass, then fires with ``probability``, ``count`` times.
Verbs are GET, HEAD, PUT (copies too), LIST, DELETE (bulk too) and POST.
``key`` is a regex searched in the object key, or in the prefix of a LIST.

``--strip-if-none-match`` imitates a store that ignores that header. The header is
signed, so such a request is signed again with LAKELATCH_TEST_S3_SECRET_KEY.
``--reject-if-none-match`` imitates one that answers it with 501.
``--as-gcs`` imitates Google's store: it turns that one's condition into S3's, and signs
with the bearer token as the access key.
"""

from __future__ import annotations

import argparse
import asyncio
import contextlib
import hashlib
import hmac
import json
import os
import random
import re
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from http import HTTPStatus
from urllib.parse import parse_qs, parse_qsl, quote, unquote, urlsplit

LOOPBACK = "127.0.0.1"
CONTROL = "/_proxy/"
VERBS = ("GET", "HEAD", "PUT", "LIST", "DELETE", "POST")
KINDS = ("lose-reply", "cut-reply", "refuse", "conflict", "answer", "stall")
UPSTREAM_TIMEOUT_S = 120
BROKEN = (OSError, EOFError, ValueError, asyncio.LimitOverrunError, asyncio.TimeoutError)


@dataclass
class Fault:
    """One rule. It fires at most ``count`` times, or without limit if None."""

    kind: str
    verb: str | None = None
    key: str = ""
    probability: float = 1.0
    count: int | None = None
    skip: int = 0
    ms: float = 0
    drop: bool = False
    text: str = ""

    def __post_init__(self) -> None:
        if self.kind not in KINDS:
            raise ValueError(f"unknown fault kind {self.kind!r}")
        if self.verb is not None and self.verb not in VERBS:
            raise ValueError(f"unknown verb {self.verb!r}")
        self.probability, self.ms = float(self.probability), float(self.ms)
        self.count = None if self.count is None else int(self.count)
        self.skip = int(self.skip)
        re.compile(self.key)

    def fires(self, verb: str, key: str, rng: random.Random) -> bool:
        if self.count == 0 or self.verb not in (None, verb) or not re.search(self.key, key):
            return False
        if self.skip > 0:
            self.skip -= 1
            return False
        if rng.random() >= self.probability:
            return False
        if self.count is not None:
            self.count -= 1
        return True


@dataclass
class Message:
    """A request or a response. ``body`` keeps any chunk framing."""

    start: str
    lines: list[str]
    body: bytes = b""
    is_cut: bool = False

    @classmethod
    async def read_head(cls, reader: asyncio.StreamReader) -> Message:
        head = await reader.readuntil(b"\r\n\r\n")
        start, *lines = head[:-4].decode("latin-1").split("\r\n")
        return cls(start, lines)

    async def read_body(self, reader: asyncio.StreamReader, until_eof: bool = False) -> None:
        if "chunked" in self.header("transfer-encoding"):
            parts = [await reader.readuntil(b"\r\n")]
            while size := int(parts[-1].split(b";")[0], 16):
                parts.append(await reader.readexactly(size + 2))
                parts.append(await reader.readuntil(b"\r\n"))
            while parts[-1] != b"\r\n":  # Trailers, up to the blank line.
                parts.append(await reader.readuntil(b"\r\n"))
            self.body = b"".join(parts)
        elif length := self.header("content-length"):
            self.body = await reader.readexactly(int(length))
        elif until_eof:
            self.body = await reader.read()
            self.lines.append("Connection: close")

    def header(self, name: str) -> str:
        """The lower-cased values of a header, or "" if it is absent."""
        pairs = (line.lower().partition(":") for line in self.lines)
        return ",".join(value.strip() for field, _, value in pairs if field == name)

    @property
    def closes(self) -> bool:
        return self.is_cut or "close" in self.header("connection") or "HTTP/1.0" in self.start

    async def send(self, writer: asyncio.StreamWriter) -> None:
        head = "\r\n".join([self.start, *self.lines, "", ""])
        body = self.body[: len(self.body) // 2] if self.is_cut else self.body
        writer.write(head.encode("latin-1") + body)
        await writer.drain()


def reply(status: int, text: str, content_type: str = "application/json") -> Message:
    body = text.encode()
    lines = [f"Content-Type: {content_type}", f"Content-Length: {len(body)}"]
    return Message(f"HTTP/1.1 {status} {HTTPStatus(status).phrase}", lines, body)


def s3_error(status: int, code: str) -> Message:
    xml = f"<Error><Code>{code}</Code><Message>from s3proxy</Message></Error>"
    return reply(status, xml, "application/xml")


def classify(method: str, target: str) -> tuple[str, str]:
    """The S3 verb and key of a path-style request."""
    url = urlsplit(target)
    query = parse_qs(url.query, keep_blank_values=True)
    key = unquote(url.path).lstrip("/").partition("/")[2]
    if method == "GET" and "location" not in query and (not key or query.get("comp") == ["list"]):
        return "LIST", query.get("prefix", [""])[0]
    if method == "POST" and ("delete" in query or query.get("comp") == ["batch"]):
        return "DELETE", key
    return method, key


def headers_of(request: Message) -> dict[str, str]:
    pairs = (line.partition(":") for line in request.lines)
    return {name.lower(): " ".join(value.split()) for name, _, value in pairs}


def sign(request: Message, headers: dict[str, str], credential: str, secret_key: str) -> None:
    """Give the request these headers, and the Signature Version 4 that is right for them."""
    names = sorted(name for name in headers if name == "host" or name.startswith("x-amz-"))
    scope = credential.partition("/")[2]
    method, target, _ = request.start.split(" ")
    path, _, query = target.partition("?")
    pairs = sorted(parse_qsl(query, keep_blank_values=True))
    canonical = [method, quote(unquote(path)), "&".join(f"{k}={quote(v, '')}" for k, v in pairs)]
    canonical += [f"{name}:{headers[name]}" for name in names]
    canonical += ["", ";".join(names), headers["x-amz-content-sha256"]]
    digest = hashlib.sha256("\n".join(canonical).encode()).hexdigest()
    to_sign = "\n".join(["AWS4-HMAC-SHA256", headers["x-amz-date"], scope, digest])
    signature = f"AWS4{secret_key}".encode()
    for text in [*scope.split("/"), to_sign]:
        signature = hmac.digest(signature, text.encode(), "sha256")
    fields = f"Credential={credential}, SignedHeaders={';'.join(names)}"
    headers["authorization"] = f"AWS4-HMAC-SHA256 {fields}, Signature={signature.hex()}"
    request.lines = [f"{name}: {value}" for name, value in headers.items()]


def strip_if_none_match(request: Message, secret_key: str) -> None:
    headers = headers_of(request)
    if headers.pop("if-none-match", None) is not None:
        sign(
            request,
            headers,
            re.findall("Credential=([^,]+)", headers["authorization"])[0],
            secret_key,
        )


def translate_gcs(request: Message, secret_key: str) -> None:
    headers, now = headers_of(request), time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
    if headers.pop("x-goog-if-generation-match", None) == "0":
        headers["if-none-match"] = "*"
    headers |= {"x-amz-date": now, "x-amz-content-sha256": "UNSIGNED-PAYLOAD"}
    method, target, version = request.start.split(" ")
    path, mark, query = target.partition("?")
    request.start = f"{method} {quote(unquote(path))}{mark}{query} {version}"
    access_key = headers["authorization"].removeprefix("Bearer ")
    sign(request, headers, f"{access_key}/{now[:8]}/us-east-1/s3/aws4_request", secret_key)


class Proxy:
    def __init__(self, upstream_port: int, latency_ms: float, seed: int) -> None:
        self.rewrite: Callable[[Message], None] = lambda request: None
        self.rejects_if_none_match = False
        self.upstream_port = upstream_port
        self.latency_ms = latency_ms
        self.rng = random.Random(seed)
        self.faults: list[Fault] = []
        self.released = asyncio.Event()
        self.stats: dict[str, Counter[str]] = {
            name: Counter() for name in ("requests", "bytes_up", "bytes_down", "faults")
        }

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Answer one client's requests in turn until either side closes."""
        with contextlib.closing(writer), contextlib.suppress(*BROKEN):
            while True:
                request = await Message.read_head(reader)
                method, target, _ = request.start.split(" ")
                if request.header("expect") == "100-continue":
                    await Message("HTTP/1.1 100 Continue", []).send(writer)
                await request.read_body(reader)
                response: Message | None
                if target.startswith(CONTROL):
                    response = self.control(method, target[len(CONTROL) :], request.body)
                else:
                    response = await self.relay(request, method, target)
                if response is None:
                    return
                if method == "HEAD":
                    response.body = b""
                await response.send(writer)
                if request.closes or response.closes:
                    return

    async def relay(self, request: Message, method: str, target: str) -> Message | None:
        """Count, delay and forward a request. None means hang up."""
        verb, key = classify(method, target)
        self.stats["requests"][verb] += 1
        self.stats["bytes_up"][verb] += len(request.body)
        fault = next((f for f in self.faults if f.fires(verb, key, self.rng)), None)
        if fault:
            self.stats["faults"][fault.kind] += 1
        if fault and fault.kind == "stall":
            with contextlib.suppress(asyncio.TimeoutError):
                await asyncio.wait_for(self.released.wait(), fault.ms / 1000)
        await asyncio.sleep(self.latency_ms / 1000)
        if fault and fault.kind == "refuse":
            return s3_error(503, "SlowDown")
        if fault and fault.kind == "conflict":
            return s3_error(409, "ConditionalRequestConflict")
        if fault and fault.kind == "answer":
            return reply(200, fault.text, "application/xml")
        if self.rejects_if_none_match and request.header("if-none-match"):
            return s3_error(501, "NotImplemented")
        self.rewrite(request)
        try:
            response = await asyncio.wait_for(self.forward(request, method), UPSTREAM_TIMEOUT_S)
        except BROKEN:
            self.stats["faults"]["upstream-error"] += 1
            return s3_error(502, "BadGateway")
        if fault and fault.kind == "lose-reply":
            return None if fault.drop else s3_error(500, "InternalError")
        if fault and fault.kind == "cut-reply":
            response.is_cut = True
            return response if response.body else None
        self.stats["bytes_down"][verb] += len(response.body)
        return response

    async def forward(self, request: Message, method: str) -> Message:
        """Use a fresh connection, so that a request never has to be sent twice."""
        reader, writer = await asyncio.open_connection(LOOPBACK, self.upstream_port)
        with contextlib.closing(writer):
            await request.send(writer)
            response = await Message.read_head(reader)
            while (status := int(response.start.split(" ")[1])) < 200:
                response = await Message.read_head(reader)
            if method != "HEAD" and status not in (204, 304):
                await response.read_body(reader, until_eof=True)
            return response

    def control(self, method: str, action: str, body: bytes) -> Message:
        stats = json.dumps(self.stats)
        if (method, action) == ("POST", "reset"):
            for counter in self.stats.values():
                counter.clear()
        elif (method, action) == ("POST", "release"):
            self.released.set()
            self.released = asyncio.Event()
        elif (method, action) == ("POST", "config"):
            try:
                self.configure(**json.loads(body))
            except (TypeError, ValueError, re.error) as error:
                return reply(400, json.dumps({"error": str(error)}))
        elif (method, action) != ("GET", "stats"):
            return reply(404, json.dumps({"error": "no such control path"}))
        return reply(200, stats)

    def configure(
        self,
        latency_ms: float | None = None,
        seed: int | None = None,
        faults: list[dict] | None = None,
    ) -> None:
        rules = self.faults if faults is None else [Fault(**rule) for rule in faults]
        latency = self.latency_ms if latency_ms is None else float(latency_ms)
        rng = self.rng if seed is None else random.Random(seed)
        self.faults, self.latency_ms, self.rng = rules, latency, rng


async def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--port", type=int, default=0, help="default: any free port")
    parser.add_argument("--upstream-port", type=int, required=True)
    parser.add_argument("--latency-ms", type=float, default=0)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--strip-if-none-match", action="store_true")
    parser.add_argument("--reject-if-none-match", action="store_true")
    parser.add_argument("--as-gcs", action="store_true")
    args = parser.parse_args()
    proxy = Proxy(args.upstream_port, args.latency_ms, args.seed)
    if args.strip_if_none_match or args.as_gcs:
        key = os.environ.get("LAKELATCH_TEST_S3_SECRET_KEY")
        if key is None:
            parser.error("signing again needs LAKELATCH_TEST_S3_SECRET_KEY")
        rewrite = translate_gcs if args.as_gcs else strip_if_none_match
        proxy.rewrite = lambda request: rewrite(request, key)
    proxy.rejects_if_none_match = args.reject_if_none_match
    server = await asyncio.start_server(proxy.serve, LOOPBACK, args.port, backlog=1024)
    print(f"http://{LOOPBACK}:{server.sockets[0].getsockname()[1]}", flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    with contextlib.suppress(KeyboardInterrupt):
        asyncio.run(main())
