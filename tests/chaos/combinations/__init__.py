"""Every promise about a task, checked under every pair of a worker's options and of faults.

To add a feature, give it a row in `options.py`, declare it in `fleet/subject.py`, and add what it
promises to `promises.py`. A new fault is a function in `faults.py`. The draw follows by itself.

Only documented calls and commands are used, so the last release can be run too.
"""
