"""Finds the faults of which PyTorch says nothing, by watching the first training steps.

`watch.py` turns what torch does into events, `session.py` hands them to the `checks/`, `parameters.py` follows each
parameter's gradient, and `findings.py` holds a suspicion until there is enough evidence for it.
"""
