"""What a new model inherits from the one that it starts from, and from its teacher, besides weights."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from gloam.data.leaks import SeenImages
from gloam.model.htc import HTC
from gloam.support.console import log
from gloam.support.defaults import DEFAULT_MODEL, NO_START, START_MODEL
from gloam.support.errors import GloamError
from gloam.support.files import PathLike, short_path
from gloam.weights.locating import transformers_model
from gloam.weights.model_file import StoredModel, load_model, weights_digest
from gloam.weights.packaged import models, packaged


class Parent(NamedTuple):
    model: HTC
    name: str
    digest: str
    notes: Mapping[str, Any]
    is_packaged: bool

    @classmethod
    def of(cls, source: PathLike | None) -> Parent | None:
        if source is None:
            return None
        if transformers_model(source) is not None:
            raise GloamError(f"{source} can only be tested. To start from or to teach, name a gloam model.")
        known = packaged(source)
        return cls._loaded(source, known.name if known else short_path(source), bool(known))

    @classmethod
    def usual(cls) -> Parent:
        """By its file, since a run of the user's may have its name."""
        log.info("Starting from the packaged '%s' model. --init %s starts without it", START_MODEL, NO_START)
        return cls._loaded(models()[START_MODEL].file, START_MODEL, is_packaged=True)

    @classmethod
    def _loaded(cls, source: PathLike, name: str, is_packaged: bool) -> Parent:
        model, notes, _ = load_model(source)
        return cls(model, name, weights_digest(model), notes, is_packaged)

    @property
    def is_usual(self) -> bool:
        return self.is_packaged and self.name == START_MODEL

    def as_run_began(self, digest: str, saved: StoredModel | None) -> Parent:
        """A release may give a packaged name new weights. A run's own then stand in for the former ones."""
        unnoted = f"{DEFAULT_MODEL} ({digest})"  # 0.2.0 had no other packaged model
        if saved is None or saved.notes.get("started_from", unnoted) != f"{self.name} ({digest})":
            return self
        return self._replace(model=saved.model, digest=digest, notes={**self.notes, **saved.notes})


def met_by(*parents: Parent | None) -> SeenImages:
    seen = (SeenImages.from_notes(parent.notes).trained_on for parent in parents if parent)
    return SeenImages(frozenset[str]().union(*seen))


def inherited_notes(start: Parent | None, teacher: Parent | None) -> dict[str, Any]:
    """For the model file. Terms hold for every descendant, however far down."""
    roles = {"started_from": start, "taught_by": teacher}
    terms = [one for parent in roles.values() if parent for one in parent.notes.get("terms", ())]
    notes: dict[str, Any] = {role: f"{one.name} ({one.digest})" for role, one in roles.items() if one}
    return notes | {"terms": [*dict.fromkeys(terms)]}
