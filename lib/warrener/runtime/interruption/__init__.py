"""Ends an attempt that is cut short: in its thread, or else by restarting the process."""
