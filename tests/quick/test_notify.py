"""--notify, and the lines for mail and a webhook that the docs show."""

import http.server
import json
import re
import socket
import sys
import threading

import pytest

from support import faults, local
from support.faults import TINY_TORCH
from support.needs import PROJECT, need_programs

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def keeping(folder):
    return f"cat > {folder}/$(date +%s%N).json"


def told(folder):
    return [json.loads(path.read_text()) for path in sorted(folder.glob("*.json"))]


def documented(program):
    page = (PROJECT / "docs/hangs.md").read_text()
    return re.search(f"--notify '([^']*{program} [^']*)'", page)[1]


def test_one_parent_tells_of_the_verdict_and_of_the_end(tmp_path):
    port, words = local.free_port(), ["--notify", keeping(tmp_path), *faults.command("raise", 1)]
    parents = [
        local.start(local.RANKBIND, "run", *words, env=local.hand_set(rank, 2, port) | TINY_TORCH)
        for rank in range(2)
    ]
    assert [local.finish(parent).returncode for parent in parents] == [1, 1]
    assert [(r["end"], r["findings"][0]["ranks"]) for r in told(tmp_path)] == [
        (None, [1]),
        ("failed", [1]),
    ]


def test_a_stuck_job_is_told_of_while_it_runs(tmp_path):
    words = ["--per-node", 2, "--stall", 1, "--notify", keeping(tmp_path)]
    parent = local.start(local.RANKBIND, "run", *words, *faults.command("sleep", 1), env=TINY_TORCH)
    local.wait_until(lambda: any(p.stat().st_size for p in tmp_path.iterdir()), "the verdict")
    parent.terminate()
    local.finish(parent)
    assert [r["end"] for r in told(tmp_path)] == [None, "cancelled"]
    assert told(tmp_path)[0]["findings"][0]["code"] == "rank-stuck"


def test_a_command_that_fails_is_a_warning():
    result = local.succeeded(local.rankbind("run", "--notify", "echo sent; exit 3", "echo", "ran"))
    assert result.stdout == "ran\n" and "--notify has failed with status 3" in result.stderr


def test_a_command_that_hangs_is_killed(tmp_path):
    command = f"sleep 600 & echo $! > {tmp_path}/pid; wait"
    result = local.succeeded(local.rankbind("run", "--notify", command, "true"))
    assert "--notify was killed after 10 s" in result.stderr
    local.wait_until(lambda: not local.is_alive(int((tmp_path / "pid").read_text())), "its end")


def test_the_webhook():
    need_programs("curl")
    bodies = []

    class Hook(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            bodies.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(204)
            self.end_headers()

    with http.server.HTTPServer(("127.0.0.1", 0), Hook) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        env = {"WEBHOOK": f"http://127.0.0.1:{server.server_port}/"}
        local.succeeded(local.rankbind("run", "--notify", documented("--json"), "true", env=env))
    assert [body["end"] for body in bodies] == ["finished"]


def test_the_mail():
    need_programs("curl")
    letter = []

    def take_letter():
        with server.accept()[0] as line, line.makefile("rb") as lines:
            line.sendall(b"220 ready\r\n")
            for command in lines:
                if command.startswith(b"DATA"):
                    line.sendall(b"354 go on\r\n")
                    letter.extend(iter(lines.readline, b".\r\n"))
                line.sendall(b"221 bye\r\n" if command.startswith(b"QUIT") else b"250 ok\r\n")

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=take_letter, daemon=True).start()
        env = {"SMTP": f"127.0.0.1:{server.getsockname()[1]}", "ME": "me@example.org"}
        local.succeeded(local.rankbind("run", "--notify", documented("--crlf"), "true", env=env))
    head, _, body = b"".join(letter).partition(b"\r\n\r\n")
    assert (head, json.loads(body)["end"]) == (b"Subject: my job", "finished")
