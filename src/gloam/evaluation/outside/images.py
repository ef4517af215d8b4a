"""Which labelled image each of a detector's images is."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import PurePath, PurePosixPath
from typing import NamedTuple

from gloam.data.dataset import Dataset, Id, Sample
from gloam.support.errors import GloamError


class Mention(NamedTuple):
    """An image, as saved detections name it."""

    key: Id
    routes: Sequence[PurePath]  # paths that may lead to it; the first ends in its name
    size: Sequence[float] = (0, 0)  # width and height, where stated


def match_images(
    source: object, mentions: Iterable[Mention], split: Dataset, whole: Dataset, by_stem: bool = False
) -> dict[Id, Sample]:
    """Each key -> its sample of `split`. Among equal names, the longest shared tail of folders decides."""

    def parts(path: PurePath) -> tuple[str, ...]:
        return (*path.parent.parts, path.stem if by_stem else path.name)

    def likeness(mention: Mention, sample: Sample) -> int:
        own = (sample.path.absolute(), sample.path.resolve())
        return max(_shared_tail(parts(route), parts(path)) for route in mention.routes for path in own)

    by_name = defaultdict(list)
    for sample in whole.samples:
        by_name[parts(PurePosixPath(sample.name))[-1]].append(sample)
    wanted = {id(sample) for sample in split.samples}

    claims = defaultdict(list)  # id(sample) -> (shared tail, mention)
    for mention in mentions:
        rivals = by_name[name := parts(mention.routes[0])[-1]]
        tails = [likeness(mention, sample) for sample in rivals]
        longest = max(tails, default=0)
        closest = [
            one for one, tail in zip(rivals, tails, strict=True) if tail == longest and id(one) in wanted
        ]
        if len(closest) > 1:
            raise _ambiguous(source, name, by_stem)
        if closest:
            claims[id(closest[0])].append((longest, mention))

    owners: dict[Id, Sample] = {}
    for sample in split.samples:
        if ranked := sorted(claims[id(sample)], key=lambda claim: -claim[0]):
            tail, (key, _, size) = ranked[0]
            if key in owners or any(other == tail for other, _ in ranked[1:]):
                raise _ambiguous(source, sample.name, by_stem)
            if all(size) and list(size) != [sample.width, sample.height]:
                raise GloamError(
                    f"{source} has {sample.name} at {size[0]:g}x{size[1]:g}, but the labelled image is "
                    f"{sample.width}x{sample.height}. Detect in the labelled images."
                )
            owners[key] = sample
    if not owners:
        raise GloamError(
            f"{source} has none of this split's images, such as {split.samples[0].name}. Choose another "
            "--split."
        )
    return owners


def _ambiguous(source: object, name: str, by_stem: bool) -> GloamError:
    remedy = (
        "Keep one file for each, in folders named as theirs"
        if by_stem
        else "Put their folders in 'file_name'"
    )
    return GloamError(f"{source} does not tell apart the images named {name}. {remedy}.")


def _shared_tail(first: Sequence[str], second: Sequence[str]) -> int:
    equal = [a == b for a, b in zip(reversed(first), reversed(second), strict=False)]
    return [*equal, False].index(False)
