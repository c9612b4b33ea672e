"""Runs the tasks of one key in the order they were queued, across retries and replicas.

One replica, the leader, reads the work queue and sorts its tasks into a line for each key. While
tasks can run soon, the lines are only in the leader's memory: a waiting task is an unacknowledged
delivery, and nothing is written (`sequencer.py`, `lines.py`).

A line is moved to MongoDB when it is held up, as by a retry, or when other replicas could run it
(`leader.py`, `store.py`). The first task of a stored line is then sent to `turns/<type>` as a turn,
which any replica may run (`turns.py`). When the stored line is empty, its key goes back to memory.

A replica takes over work from another only once that one is known to be dead (`membership.py`).
"""
