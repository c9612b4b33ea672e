"""The side of a workflow that runs in the workers which do its steps."""
