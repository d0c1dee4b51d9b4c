"""Registers the parts that this process needs: an xdist controller, a worker, or both in one."""

from __future__ import annotations

from contextlib import ExitStack

import pytest

from pytest_ocrbench.errors import OcrbenchError
from pytest_ocrbench.evaluation.interrupts import sigterm_interrupts
from pytest_ocrbench.plugin.collection import Collection
from pytest_ocrbench.plugin.link import ChannelLink, DirectLink, Link
from pytest_ocrbench.plugin.running import Running
from pytest_ocrbench.report.plain import printable


def activate(config: pytest.Config) -> Running:
    cleanup = ExitStack()
    config.add_cleanup(cleanup.close)
    cleanup.enter_context(sigterm_interrupts())
    link: Link
    if hasattr(config, "workerinput"):
        link, scope = ChannelLink(config.workerinput["ocrbench"]), None
    else:
        # Only this process pays for importing the statistics and the data readers.
        from pytest_ocrbench.plugin.controller import Controller
        from pytest_ocrbench.plugin.options import read_arguments

        try:
            settings, scope = read_arguments(config)
        except (OcrbenchError, OSError) as error:
            raise pytest.UsageError(printable(str(error))) from None
        controller = Controller(config, settings, scope)
        config.pluginmanager.register(controller, "ocrbench-controller")
        link = DirectLink(controller.serve)
    collection = Collection(config, link, scope or link.call("scope"))
    running = Running(link)
    config.pluginmanager.register(collection, "ocrbench-collection")
    config.pluginmanager.register(running, "ocrbench-running")
    return running
