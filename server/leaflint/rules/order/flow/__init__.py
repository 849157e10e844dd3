"""The order of a step as the control flow of one file shows it: on every path, whatever the flags.

`outline.py` cuts a function down to the calls that matter, `paths.py` lists the ways through that, `roles.py` says
which receiver is what, `playing.py` gives a path to the machine, and `judging.py` keeps the slips that no path escapes.
"""
