"""`import leaflint.audit`, as a program's first line, audits it wherever and however it is started."""

import importlib
import runpy

from leaflint.debug.environment import BOOT

importlib.import_module(runpy.run_path(str(BOOT / "_leaflint_boot.py"))["PACKAGE"] + ".unattended").begin()
