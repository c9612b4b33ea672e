"""Writing to a project under its lease, as the grouper and the deletion of errors both do."""
