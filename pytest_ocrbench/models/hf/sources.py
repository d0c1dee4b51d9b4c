"""A place that holds a part of a checkpoint: a folder, or one commit of a hub repository."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pytest_ocrbench.errors import InputError
from pytest_ocrbench.files import parse_json, read_text, typed_path

CONFIG = "config.json"
ADAPTER_CONFIG = "adapter_config.json"


@dataclass(frozen=True)
class Source:
    place: str
    """A folder's path, or a repository's name."""
    commit: str | None = None
    """None for a folder."""

    def __str__(self) -> str:
        return f"{self.place}@{self.commit[:8]}" if self.commit else self.place

    @property
    def folder(self) -> Path | None:
        return None if self.commit else Path(self.place)

    def has(self, *names: str) -> bool:
        """Tell whether one of these files is known to be there."""
        return any(map(self._file, names))

    def lacks(self, *names: str) -> bool:
        """Tell whether all are known to be absent. With the hub out of reach, neither is known."""
        return all(self._file(name) is False for name in names)

    def settings(self, name: str) -> dict[str, Any]:
        """Read one of its JSON files. One that is not there is empty."""
        if not isinstance(path := self._file(name), Path):
            return {}
        if not isinstance(found := parse_json(read_text(path), path), dict):
            raise InputError(f"{path}: expected a JSON object. Save the checkpoint again.")
        return found

    def text(self, name: str) -> str:
        """Read one of its text files. One that is not there is empty."""
        return read_text(path) if isinstance(path := self._file(name), Path) else ""

    def _file(self, name: str) -> Path | bool | None:
        """Return the file, False if there is none, or None if the hub doesn't say."""
        if self.folder:
            return (self.folder / name).is_file() and self.folder / name
        from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

        if known := try_to_load_from_cache(self.place, name, revision=self.commit):
            return isinstance(known, str) and Path(known)  # It remembers absent files too.
        try:
            return Path(hf_hub_download(self.place, name, revision=self.commit))
        except errors.RemoteEntryNotFoundError:
            return False
        except Exception:  # the client's HTTP library raises errors of its own
            return None


def find(target: str, revision: str | None, marks: tuple[str, ...]) -> Source:
    """Resolve a folder or a repository. A repository must have one of the files `marks`."""
    if folder := folder_of(target):
        return Source(str(folder.absolute()))
    return Source(target, _commit(target, revision, marks))


def folder_of(target: str) -> Path | None:
    """Return the target's folder, or None for a repository of the hub."""
    path = typed_path(target)
    if path.is_dir():
        return path
    if path.is_file():
        raise InputError(f"{path} is a file. Name the folder that holds the model's config.json.")
    if target.startswith((".", "~")) or path.is_absolute() or len(path.parts) > 2:
        raise InputError(f"{path}: there is no such folder. Check the path of the checkpoint.")
    return None


def _commit(repo: str, revision: str | None, marks: tuple[str, ...]) -> str:
    """Resolve a branch or tag. With no network, the hub's client answers from its own cache."""
    from huggingface_hub import errors, hf_hub_download

    try:
        for mark in marks[:-1]:
            with suppress(errors.EntryNotFoundError):
                return Path(hf_hub_download(repo, mark, revision=revision)).parent.name
        return Path(hf_hub_download(repo, marks[-1], revision=revision)).parent.name
    except errors.GatedRepoError:
        why = "the repository is gated. Accept its terms on the hub, then run: hf auth login"
    except errors.RevisionNotFoundError:
        why = f'the repository has no revision "{revision}". Check the revision option.'
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        why = (
            "there is no such folder here and no such model on the hub. Check the name, "
            "or for a private model run: hf auth login"
        )
    except errors.LocalEntryNotFoundError:
        why = (
            "it is not a folder here, the hub did not serve it, and it was never downloaded. "
            "Check the name, the network and HF_HUB_OFFLINE, or name a folder with the weights."
        )
    except errors.EntryNotFoundError:
        why = f"the repository has no {' or '.join(marks)}. Check that it is the right one."
    except Exception as error:  # the client's HTTP library raises errors of its own
        why = f"the hub can't be read ({error}). Try again, or name a folder with the weights."
    raise InputError(f"{repo}: {why}")
