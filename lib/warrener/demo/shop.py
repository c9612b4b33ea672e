"""An application with three bugs, which reports them through Sentry's SDK to SENTRY_DSN."""

import json
from collections.abc import Callable
from typing import Any

import sentry_sdk


def split_bill(guests: int = 0) -> float:
    return 120 / guests


def find_price(product: str = "carrots") -> int:
    return {"lettuce": 2}[product]


def read_order(text: str = "{'carrots': 3}") -> Any:
    return json.loads(text)


# Each bug, how often it strikes, and how many customers it hits.
BUGS: list[tuple[Callable[[], object], int, int]] = [
    (split_bill, 30, 12),
    (find_price, 14, 3),
    (read_order, 6, 1),
]


def main() -> None:
    sentry_sdk.init(auto_enabling_integrations=False)
    for bug, times, customers in BUGS:
        for occurrence in range(times):
            sentry_sdk.set_user({"id": f"customer-{occurrence % customers}"})
            try:
                bug()
            except Exception:
                sentry_sdk.capture_exception()
    sentry_sdk.flush(timeout=60)


if __name__ == "__main__":
    main()
