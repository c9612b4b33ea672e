"""New fleets and new workers.

`checkout/` links to the deploy files of Warrener's own fleet, so that they are written once.
A wheel holds copies of them.
"""

from warrener.scaffold.deploy import DeployFileError
from warrener.scaffold.fleet import create_fleet
from warrener.scaffold.worker import create_worker

__all__ = ["DeployFileError", "create_fleet", "create_worker"]
