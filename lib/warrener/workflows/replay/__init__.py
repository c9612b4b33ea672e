"""The replay core, which our engine and the SWF decider share. It uses no store or broker."""
