"""Starts the probe. Until the program imports torch, a debugger, pytest or IPython, it only waits."""

from __future__ import annotations

import atexit
import importlib
import os

from .ending import end
from .guard import harmless
from .imports import after_import

_PLUGINS = os.path.join(os.path.dirname(os.path.abspath(__file__)), "boot", "pydevd_plugins", "extensions")
_started = False


def start() -> None:
    global _started
    if _started:
        return
    _started = True
    atexit.register(end)  # The first to be registered runs last.
    if os.environ.get("LEAFLINT_GUARD"):
        _install("writes")
    after_import("torch", _attach_to_torch)
    after_import("pydevd_plugins.extensions", _offer_plugin)
    after_import("_pytest.config", lambda config: _install("hosts.pytest", config))
    after_import("IPython.core.interactiveshell", lambda module: _install("hosts.ipython", module))
    if os.environ.get("LEAFLINT_RUN"):
        after_import("ipykernel.zmqshell", lambda module: _install("hosts.notebook", module))


def _attach_to_torch(torch: object) -> None:
    if not hasattr(torch, "autograd"):
        return  # Some other module of that name.
    _install("hosts.errors")
    _install("hosts.warnings")
    after_import("pdb", lambda pdb: _install("hosts.pdb", pdb))
    if os.environ.get("LEAFLINT_RECORD") != "0":
        _install("record.hooks")
        if os.environ.get("LEAFLINT_LEARN"):
            _install("learning.watch")
    _install("audit.watch")
    importlib.import_module(f"{__package__}.ledger").note_torch()


def _offer_plugin(extensions: object) -> None:
    """The boot folder has left `sys.path` by now, so debugpy would not find the plugin by itself."""
    folders: list[str] = extensions.__path__  # type: ignore[attr-defined]
    if _PLUGINS not in folders:
        folders.append(_PLUGINS)


def _install(part: str, *arguments: object) -> None:
    with harmless:
        importlib.import_module(f"{__package__}.{part}").install(*arguments)
