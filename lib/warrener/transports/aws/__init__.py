"""Amazon SQS, Step Functions and SWF."""
