"""The part of a workflow that runs in the workers that handle its steps."""
