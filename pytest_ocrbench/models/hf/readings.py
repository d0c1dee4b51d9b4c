"""The keys of the last prompt that was read, for further questions about its image."""

from __future__ import annotations

from dataclasses import dataclass

from pytest_ocrbench.models.hf.jobs import Job
from pytest_ocrbench.models.hf.memory import Keys


@dataclass(frozen=True)
class Reading:
    image: str | None
    prompt: list[int]
    keys: Keys
    offset: int

    def shared_with(self, job: Job, image_token: int) -> Keys | None:
        """Return the keys of the tokens that both prompts begin with, if those hold the image.

        A key depends only on what comes before it, so these are the very keys that the job's own
        prompt would give. Its last token is always left, as the answer follows from that.
        """
        if job.image is None or job.image != self.image:
            return None
        most = min(len(self.prompt), len(job.prompt) - 1)
        length = next((at for at in range(most) if self.prompt[at] != job.prompt[at]), most)
        if image_token in self.prompt[length:] or image_token in job.prompt[length:]:
            return None
        return self.keys.beginning(length)
