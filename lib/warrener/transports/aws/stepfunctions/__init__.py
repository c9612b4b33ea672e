"""AWS Step Functions, as `stepfunctions://[REGION][/PREFIX]`."""

from warrener.transports.aws.stepfunctions.source import StepFunctions

__all__ = ["StepFunctions"]
