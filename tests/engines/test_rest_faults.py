"""Commits through Iceberg's own REST catalog, with faults on the wire."""

import contextlib
import http.server
import json
import os
import threading

import lakelatch
import pytest
import requests
from iceberg_lake import Lake

from command import rows_of

UPSTREAM = os.environ.get("LAKELATCH_TEST_CATALOG")


class Wire(http.server.BaseHTTPRequestHandler):
    """Passes requests on, but hands each commit to the server's ``fault`` if it has one."""

    def relay(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))

        def send(is_checked=True):
            data = body if is_checked else json.dumps(json.loads(body) | {"requirements": []})
            reply = requests.request(self.command, UPSTREAM + self.path, data=data, timeout=60)
            return reply.status_code, reply.content

        is_faulty = self.server.faults and b"add-snapshot" in body
        reply = self.server.faults.pop(0)(send) if is_faulty else send()
        if reply:
            self.send_response(reply[0])
            self.send_header("Content-Length", str(len(reply[1])))
            self.end_headers()
            self.wfile.write(reply[1])

    do_GET = do_POST = do_DELETE = relay

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def wire(*faults):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Wire) as server:
        server.faults = list(faults)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()
        assert server.faults == []


FAULTS = {
    "reply lost": lambda send: send() and None,
    "request lost": lambda _: None,
    "error after success": lambda send: send() and (502, b"bad gateway"),
    "sent twice": lambda send: send() and send(),
    "false success": lambda _: (200, b"{}"),
    "false conflict": lambda _: (409, b"{}"),
}


@pytest.fixture
def lake():
    lake = Lake(UPSTREAM, {})
    lake.create()
    lake.load("job", 1)
    return lake


@pytest.mark.parametrize("fault", FAULTS)
def test_no_reply_is_a_verdict(lake, fault):
    with wire(FAULTS[fault]) as url:
        assert not Lake(url, {}, lake.name).load("job", 2)
    lake.holds(rows_of(1, 2))


def test_a_late_commit_is_refused_after_the_head_has_come_back(lake):
    head, late = lake.theirs.current_snapshot().snapshot_id, []
    with wire(late.append) as url:
        Lake(url, {}, lake.name).load("job", 2)
    lake.theirs.manage_snapshots().rollback_to_snapshot(head).commit()
    assert late[0]()[0] in (400, 409)
    lake.holds(rows_of(1))


def test_a_probe_passes_the_reference_and_fails_a_catalog_that_takes_stale_commits():
    assert lakelatch.probe("db", catalog=UPSTREAM) == []
    with wire(*[lambda send: send(is_checked=False)] * 4) as url:
        assert "no longer the latest" in " ".join(lakelatch.probe("db", catalog=url))
