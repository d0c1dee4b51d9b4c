"""Registers the parts that this process needs: an xdist controller, a worker, or both in one."""

from __future__ import annotations

import atexit
import gc
from contextlib import ExitStack

import pytest

from pytest_ocrbench.evaluation.interrupts import sigterm_interrupts
from pytest_ocrbench.plugin.collection import Collection
from pytest_ocrbench.plugin.link import ChannelLink, Link
from pytest_ocrbench.plugin.running import Running


def activate(config: pytest.Config) -> Running:
    # pytest collects the tests' garbage when it ends. Python would then search all items, reports
    # and results several times more as it exits, which is a tenth of a run from stored answers.
    atexit.register(gc.freeze)
    cleanup = ExitStack()
    config.add_cleanup(cleanup.close)
    cleanup.enter_context(sigterm_interrupts())
    link: Link
    if hasattr(config, "workerinput"):
        link = ChannelLink(config.workerinput["ocrbench"])
    else:
        # Only this process pays for importing the statistics and the data readers.
        from pytest_ocrbench.plugin.controller import Controller

        config.pluginmanager.register(controller := Controller(config), "ocrbench-controller")
        link = controller.call
    config.pluginmanager.register(Collection(config, link), "ocrbench-collection")
    config.pluginmanager.register(running := Running(link), "ocrbench-running")
    return running
