"""With this folder on PYTHONPATH, a job is audited without `leaflint run`. Every Python has to be able to parse it."""

import os
import sys

_folder = os.path.dirname(os.path.abspath(__file__))
sys.path[:] = [os.path.dirname(_folder) if os.path.abspath(entry) == _folder else entry for entry in sys.path]
del sys.modules["sitecustomize"]
__import__("sitecustomize")
if "_leaflint_probe" in sys.modules:
    __import__("_leaflint_probe.unattended").unattended.begin()
