"""Every request gets an answer, and `exit` is obeyed. These speak to the server without a client library's checks."""

import subprocess
import sys

import pytest

from leaflint.debug.wire import decode, encode, read_body, write_body
from tests.lsp.editor import PATIENCE

INVALID_REQUEST, UNKNOWN_METHOD, INVALID_PARAMS = -32600, -32601, -32602
DOCUMENT = {"textDocument": {"uri": "file:///train.py"}}


class Wire:
    def __init__(self, process):
        self.process, self.notifications = process, []

    def send(self, method, **fields):
        write_body(self.process.stdin, encode({"jsonrpc": "2.0", "method": method, **fields}))

    def ask(self, method, **fields):
        self.send(method, id=method, **fields)
        while (message := decode(read_body(self.process.stdout))).get("id") != method:
            self.notifications.append(message["method"])
        return message


def connect(*command, capabilities=None):
    process = subprocess.Popen([sys.executable, *command], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    wire = Wire(process)
    assert "result" in wire.ask("initialize", params={"capabilities": capabilities or {}})
    return wire


def test_a_bad_request_gets_its_error_and_the_session_goes_on():
    wire = connect("-m", "leaflint", "server")
    with wire.process:
        for method in ("textDocument/hover", "textDocument/codeAction", "leaflint/graph"):
            for fields in ({}, {"params": 7}, {"params": DOCUMENT | {"position": {"line": -1, "character": "x"}}}):
                assert wire.ask(method, **fields)["error"]["code"] == INVALID_PARAMS
        assert wire.ask("leaflint/nothing", params={})["error"]["code"] == UNKNOWN_METHOD
        wire.send("textDocument/didOpen", params=DOCUMENT)
        assert "error" not in wire.ask("shutdown")
        assert wire.ask("shutdown")["error"]["code"] == INVALID_REQUEST
        wire.send("exit")
        assert wire.process.wait(PATIENCE) == 0
    assert "window/showMessage" not in wire.notifications


def test_a_value_that_an_enumeration_does_not_have_is_no_obstacle():
    capabilities = {
        "general": {"positionEncodings": ["utf-7", "utf-8"]},
        "textDocument": {
            "publishDiagnostics": {"tagSupport": {"valueSet": [1, 2, 3]}},
            "hover": {"contentFormat": ["html", "markdown"]},
            "documentSymbol": {"symbolKind": {"valueSet": [1, 99]}},
        },
        "workspace": {"workspaceEdit": {"resourceOperations": ["create", "copy"], "failureHandling": "shrug"}},
    }
    wire = connect("-m", "leaflint", "server", capabilities=capabilities)
    with wire.process:
        start = {"line": 0, "character": 0}
        params = DOCUMENT | {"range": {"start": start, "end": start}, "context": {"diagnostics": [], "triggerKind": 9}}
        assert "error" not in wire.ask("textDocument/codeAction", params=params)
        wire.process.stdin.close()


STUCK = """\
import logging, threading
from leaflint.analysis import Analysis
from leaflint.lsp.main import main

def never_ends(*_, **__):
    logging.getLogger("leaflint").warning("stuck")
    threading.Event().wait()

Analysis.check = never_ends
main([])
"""


@pytest.mark.parametrize("is_orderly", [True, False])
def test_the_process_ends_without_waiting_for_a_job(is_orderly):
    wire = connect("-c", STUCK)
    with wire.process:
        item = {"uri": "file:///train.py", "languageId": "python", "version": 1, "text": ""}
        wire.send("textDocument/didOpen", params={"textDocument": item})
        assert b"stuck" in read_body(wire.process.stdout)
        if is_orderly:
            wire.ask("shutdown")
            wire.send("exit")
        else:
            wire.process.stdin.close()
        try:
            assert wire.process.wait(PATIENCE) == (0 if is_orderly else 1)
        finally:
            wire.process.kill()
