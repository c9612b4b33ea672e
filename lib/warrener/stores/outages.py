"""Telling an outage of MongoDB or Redis from a fault in a task."""

from collections.abc import Iterator

_MONGO_OUTAGE_CODES = {
    6,  # HostUnreachable
    7,  # HostNotFound
    64,  # WriteConcernTimeout: a majority is out of reach
    89,  # NetworkTimeout
    91,  # ShutdownInProgress
    133,  # FailedToSatisfyReadPreference: a shard has no primary
    134,  # ReadConcernMajorityNotAvailableYet
    189,  # PrimarySteppedDown
    262,  # ExceededTimeLimit: the server's own, as when it waits out a failover
    9001,  # SocketException
    10107,  # NotWritablePrimary
    11600,  # InterruptedAtShutdown
    11602,  # InterruptedDueToReplStateChange
    13435,  # NotPrimaryNoSecondaryOk
    13436,  # NotPrimaryOrSecondary
}


def is_outage(error: BaseException) -> bool:
    """Whether MongoDB or Redis is unreachable, failing over, shutting down or still loading."""
    return any(_is_mongo_outage(each) or _is_redis_outage(each) for each in _with_causes(error))


def _with_causes(error: BaseException) -> Iterator[BaseException]:
    pending, seen = [error], set()
    while pending:
        error = pending.pop()
        if id(error) in seen:
            continue
        seen.add(id(error))
        yield error
        if error.__cause__ is not None:
            pending.append(error.__cause__)
        if isinstance(error, BaseExceptionGroup):
            pending.extend(error.exceptions)


def _comes_from(module: str, error: BaseException) -> bool:
    """Tell without touching the driver, which another thread may be half-way through importing."""
    return any(kind.__module__ == module for kind in type(error).__mro__)


def _is_mongo_outage(error: BaseException) -> bool:
    if not _comes_from("pymongo.errors", error):
        return False
    from pymongo import errors

    if isinstance(error, errors.BulkWriteError):
        failures = [
            *error.details.get("writeErrors", ()),
            *error.details.get("writeConcernErrors", ()),
        ]
        return any(failure.get("code") in _MONGO_OUTAGE_CODES for failure in failures)
    if isinstance(error, errors.OperationFailure):
        return error.code in _MONGO_OUTAGE_CODES
    if isinstance(error, errors.ConfigurationError):  # also a mongodb+srv:// lookup that failed
        from dns import exception, resolver

        return isinstance(error.__context__, exception.Timeout | resolver.NoNameservers)
    return isinstance(error, errors.ConnectionFailure)


def _is_redis_outage(error: BaseException) -> bool:
    if not _comes_from("redis.exceptions", error):
        return False
    from redis import exceptions

    if isinstance(error, exceptions.AuthenticationError | exceptions.AuthorizationError):
        return False  # these are ConnectionErrors too, but the server did answer
    return isinstance(
        error,
        exceptions.ConnectionError  # includes "still loading"
        | exceptions.TimeoutError
        | exceptions.ReadOnlyError  # our primary became a replica
        | exceptions.ClusterDownError
        | exceptions.TryAgainError,
    )
