"""Feeds the machine of `probe/order/`, from a run's trace and from a file's control flow, for the rules of order."""
