"""Amazon SQS, as `sqs://[REGION][/PREFIX]`."""

from warrener.transports.aws.sqs.transport import SQS

__all__ = ["SQS"]
