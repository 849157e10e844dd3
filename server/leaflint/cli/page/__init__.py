"""The page of `leaflint run --html`: one file, with no script, that asks the network for nothing."""
