"""Applying and reverting a fleet's `migrations/*.py`."""

from warrener.migrate.files import MigrationError, create_migration
from warrener.migrate.migrator import MigrationStatus, Migrator

__all__ = ["MigrationError", "MigrationStatus", "Migrator", "create_migration"]
