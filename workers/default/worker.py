from warrener.tracking.event_worker import EventWorker


class DefaultWorker(EventWorker):
    """Passes on the events of every catcher that has no worker of its own."""

    type = "errors/default"
