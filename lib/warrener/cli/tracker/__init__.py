"""The error tracker's commands."""
