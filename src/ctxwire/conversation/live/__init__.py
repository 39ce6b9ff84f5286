"""Answers under way: how their words reach other processes, and how they are stopped.

`broadcast.py` is the writer's side. `hub.py` asks the store for all of a process's readers, and `following.py` turns
what it learns into one reader's events.
"""
