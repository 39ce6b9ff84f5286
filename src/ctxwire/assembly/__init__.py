"""Turns a history into a prompt that fits, with no I/O.

`assemble.py` is the way in. `budget/allocation.py` says how a budget is divided.
"""
