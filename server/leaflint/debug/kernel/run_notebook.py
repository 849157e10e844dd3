"""Runs a notebook's cells in a kernel, and prints their text. The notebook is not changed.

The program's own interpreter runs this file by its path, so it imports nothing of leaflint.
"""

from __future__ import annotations

import json
import os
import sys
import tempfile
from typing import Any

_SECONDS_TO_START = 300


def main(notebook: str) -> int:
    try:
        import ipykernel  # noqa: F401
        from jupyter_client.kernelspec import KernelSpecManager
        from jupyter_client.manager import KernelManager
    except ImportError:
        return _complain(f"a notebook needs the package ipykernel, which {sys.executable} does not have")
    try:
        with open(notebook, encoding="utf-8") as file:
            cells = list(enumerate(json.load(file)["cells"], 1))
        code = [(number, "".join(cell["source"])) for number, cell in cells if _is_run(cell)]
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        return _complain(f"{notebook} is not a notebook that can be read: {error!r}")

    folder = tempfile.mkdtemp(dir=os.environ["LEAFLINT_RUN"])
    local = {"transport": "ipc", "ip": os.path.join(folder, "kernel")} if os.name == "posix" else {}
    manager = KernelManager(
        kernel_spec_manager=KernelSpecManager(kernel_dirs=[]),  # That leaves this interpreter's own kernel.
        connection_file=os.path.join(folder, "kernel.json"),
        **local,
    )
    manager.start_kernel(
        cwd=os.path.dirname(os.path.abspath(notebook)), extra_arguments=["--HistoryManager.enabled=False"]
    )
    client = manager.blocking_client()
    client.start_channels()
    try:
        client.wait_for_ready(_SECONDS_TO_START)
        for number, source in code:
            if not _run_cell(manager, client, source):
                _complain(f"cell {number} of {notebook} failed" if manager.is_alive() else "the kernel died")
                return 1
        return 0
    finally:
        client.stop_channels()
        manager.shutdown_kernel()


def _is_run(cell: dict[str, Any]) -> bool:
    return cell["cell_type"] == "code" and "skip-execution" not in cell.get("metadata", {}).get("tags", ())


def _run_cell(manager: Any, client: Any, source: str) -> bool:
    from queue import Empty

    request, is_sound = client.execute(source, allow_stdin=False), True
    while True:
        try:
            message = client.get_iopub_msg(timeout=1)
        except Empty:
            if manager.is_alive():
                continue
            return False
        kind, content = message["msg_type"], message["content"]
        if kind == "stream":
            print(content["text"], end="", file=getattr(sys, content["name"]), flush=True)
        elif kind in ("execute_result", "display_data") and "text/plain" in content["data"]:
            print(content["data"]["text/plain"], flush=True)
        elif kind == "error":
            print(*content["traceback"], sep="\n", file=sys.stderr, flush=True)
            is_sound = False
        elif content.get("execution_state") == "idle" and message["parent_header"].get("msg_id") == request:
            return is_sound


def _complain(message: str) -> int:
    print(f"leaflint: {message}", file=sys.stderr)
    return 2


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
