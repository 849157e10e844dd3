"""Lets a program write as it likes under `--steps`, and then puts every file back as it was.

`syscalls.py`, or else `announcements.py`, holds the program before each change to a file. `guard.py` meanwhile puts
what would be lost into a `vault.py`, and `undo.py` works back through the vault's log. `exempt.py` knows what to leave.
"""
