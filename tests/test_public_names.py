import builtins
import re
from importlib import import_module
from pkgutil import resolve_name

import pytest

from tests.support.environment import ROOT
from tests.test_docs import PAGES

# The architecture page is about the inside, so the classes that it names are not public.
TEXT = "\n".join(page.read_text() for page in PAGES if page.name != "architecture.md")
IMPORTS = {
    (module, name)
    for module, names in re.findall(r"from (warrener[\w.]*) import ([\w, ]+)", TEXT)
    for name in re.findall(r"\w+", names)
}
# These look like modules, but name a MongoDB collection and a RabbitMQ exchange.
DOTTED = set(re.findall(r"`(warrener(?:\.\w+)+)[`(]", TEXT)) - {
    "warrener.line",
    "warrener.commands",
}
MODULES = {module for module, _ in IMPORTS} | {re.sub(r"\.[A-Z]\w*$", "", n) for n in DOTTED}
MODULES.add("warrener.testing.contract")

# Names that belong to AWS, Python, other queues, the tables of `status`, or an example.
NOT_OURS = """
    Any Backup CancelledError Catch ChangeMessageVisibility CreateQueue Delayed DeleteMessage
    DeleteQueue DisabledProjectsSet GetQueueAttributes HeartbeatSeconds ReceiveMessage SendMessage
    ProcessPoolExecutor StubBroker Suspect TaskGroup Warrener
"""


def exports(module):
    return import_module(module).__all__


def test_every_import_in_the_docs_is_of_an_exported_name():
    assert IMPORTS and [each for each in IMPORTS if each[1] not in exports(each[0])] == []


@pytest.mark.parametrize("name", sorted(DOTTED))
def test_every_dotted_name_in_the_docs_imports(name):
    assert resolve_name(name) is not None


def test_every_class_in_the_docs_is_exported_by_a_module_that_they_name():
    named = set(re.findall(r"`([A-Z][a-z]+[A-Za-z]*)[`(]", TEXT))
    exported = {
        name
        for module in MODULES
        for name in exports(module)
        if getattr(import_module(module), name) is not None
    }

    assert "TimeLimitError" in named
    assert named - exported - {*NOT_OURS.split(), *dir(builtins)} == set()


def test_the_top_of_the_package_has_at_most_20_modules():
    assert 0 < len(list(ROOT.glob("lib/warrener/*.py"))) <= 20
