"""Amazon SWF's tasks, as `swf://[REGION]/DOMAIN[/NAMESPACE]`."""

from warrener.transports.aws.swf.source import Swf

__all__ = ["Swf"]
