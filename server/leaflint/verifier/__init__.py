"""Checks fixes by analysing the fixed text."""

from leaflint.verifier.batches import MANY, FixVerifier

__all__ = ["MANY", "FixVerifier"]
