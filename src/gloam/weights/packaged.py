"""The models that come with gloam. Listing them needs no PyTorch."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypedDict

from safetensors import safe_open

from gloam.support.defaults import DEFAULT_MODEL, HEADER_KEY, MODEL_NAME, START_MODEL, XML_NAME
from gloam.support.files import PathLike, read_json

SCORES_FILE = Path(__file__).with_name("scores.json")  # written by tools/score_models.py


class Score(TypedDict):
    """Box AP as fractions of 1, with 95% intervals. `ap` is over IoU 0.50:0.95."""

    data: str
    split: str
    images: int
    ap: float
    ap50: float
    ap_interval: list[float]
    ap50_interval: list[float]


@dataclass(frozen=True)
class PackagedModel:
    name: str
    purpose: str
    data: str
    terms: str
    backbone: str = "facebook/dinov2-small"  # on the Hugging Face hub; fetched on first use
    download_bytes: int = 88_249_960
    weights_of: str | None = None  # the model whose file it shares
    settings: Mapping[str, Any] = field(default_factory=dict, hash=False)  # in place of that file's

    @property
    def file(self) -> Path:
        return Path(__file__).with_name(f"{self.weights_of or self.name}.safetensors")

    @property
    def classes(self) -> tuple[str, ...]:
        with safe_open(self.file, "numpy") as file:
            return tuple(json.loads(file.metadata()[HEADER_KEY])["classes"])

    @property
    def scores(self) -> dict[str, Score]:
        """By condition: night, weather and day."""
        return read_json(SCORES_FILE)[self.name]


_DEFAULT = PackagedModel(
    name=DEFAULT_MODEL,
    purpose="People, vehicles and more: by night, in bad weather and by day",
    data="ExDark, DAWN and part of COCO",
    terms="For non-commercial research only, as ExDark is",
)
_MODELS = (
    _DEFAULT,
    replace(
        _DEFAULT,
        name="small",
        purpose="For cameras on a CPU: the default's weights on smaller pictures",
        weights_of=DEFAULT_MODEL,
        settings={"short_side": 256, "long_side": 427, "proposals": 60},
    ),
    replace(
        _DEFAULT,
        name="large",
        purpose="The most accurate, for files and for labelling: the default's classes, on a larger backbone",
        backbone="facebook/dinov2-base",
        download_bytes=346_345_912,
    ),
    PackagedModel(
        name=START_MODEL,
        purpose="Where training starts: COCO's 80 classes, free of ExDark's and DAWN's terms",
        data="2,179 pictures of COCO",
        terms="COCO's: its labels are under CC BY 4.0, and each picture has a licence of its own",
    ),
)


def models() -> dict[str, PackagedModel]:
    """Each packaged model, by the name that `gloam.load` takes."""
    return {model.name: model for model in _MODELS}


def packaged(source: PathLike | None) -> PackagedModel | None:
    """The one that `source` names, unless a model of the user's lies at that path. None is the default."""
    if source is None:
        return models()[DEFAULT_MODEL]
    own = (Path(source), Path(source, MODEL_NAME), Path(source, XML_NAME))
    return models().get(source) if isinstance(source, str) and not any(map(Path.is_file, own)) else None
