"""Which of a server's cached answers may be used."""

from __future__ import annotations

from functools import cached_property

from pytest_ocrbench.models.base import Spec
from pytest_ocrbench.models.server.endpoints import base_urls
from pytest_ocrbench.models.server.intake import may_have_been_capped
from pytest_ocrbench.models.server.names import Names
from pytest_ocrbench.models.server.wire import api_key, extra_body
from pytest_ocrbench.records import Prediction, Task


class Vetting:
    def __init__(self, spec: Spec) -> None:
        self._spec, self._names = spec, Names.of(spec)

    def __call__(self, task: Task, stored: Prediction) -> bool:
        if not self._names.include(stored.served):
            return False
        if may_have_been_capped(stored, task, self._spec.options):
            return False
        # The programs that take a penalty always count tokens. An answer of theirs without the
        # count was stored by a release that kept none, and that left the penalty on.
        return stored.prompt_tokens is not None or not self._takes_a_penalty

    @cached_property
    def _takes_a_penalty(self) -> bool:
        """With no server in reach, the stored answers are all that there is."""
        import openai

        from pytest_ocrbench.models.server.listing import read_listing

        users_fields = extra_body(self._spec.options)
        for url in base_urls(self._spec.endpoints):
            with openai.OpenAI(base_url=url, api_key=api_key() or "none", max_retries=0) as api:
                if listing := read_listing(api):
                    return bool(listing.fields_beside(users_fields))
        return False
