from warrener.tracking.event_worker import EventWorker


class NodejsWorker(EventWorker):
    """Passes on the events of Node.js catchers."""

    type = "errors/nodejs"
