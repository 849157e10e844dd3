"""The order of clear, backward, unscale, clip, step, update and schedule, as one state machine.

It needs no tensor and only the standard library, so the audit of a real run and the static rules share it.
"""
