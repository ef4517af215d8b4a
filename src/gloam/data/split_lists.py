"""Split lists, for formats with a label file for each image: ImageSets/Main/train.txt and its like."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

from gloam.data.dataset import joins_train_and_val, most_guarded, split_in, split_name
from gloam.data.pairing import plain
from gloam.data.problems import Kind, Problems
from gloam.support.files import read_lines

_BOTH = "trainval"


def listed_splits(
    files: Sequence[Path], annotations: Sequence[Path], problems: Problems
) -> dict[Path, str | None]:
    """The split of each label file that a list names."""
    by_stem = defaultdict(list)
    for annotation in annotations:
        by_stem[plain(annotation.stem)].append(annotation)
    names: dict[Path, set[str]] = defaultdict(set)
    for file, root, name in _lists(files):
        rows = [row.strip().strip('"') for row in read_lines(file) if row.strip()]
        if "_" in file.stem and all(row.split()[-1] in ("-1", "0", "1") for row in rows):
            continue  # one class's list, such as cat_train.txt
        for row in rows:
            entry = PurePosixPath(plain(row).replace("\\", "/"))
            found = [
                one for one in by_stem.get(entry.name) or by_stem[entry.stem] if one.is_relative_to(root)
            ]
            for annotation in [one for one in found if plain(one.parent.name) == entry.parent.name] or found:
                names[annotation].add(name)
            if not found:
                message = (
                    f"{file} lists '{row}', which has no readable label file. Add one, or remove the line."
                )
                problems.add(Kind.UNLABELLED_IMAGE, root / entry.name, message)
    return {
        annotation: most_guarded(splits - {_BOTH} or {"train"}, annotation, problems)
        for annotation, splits in names.items()
    }


def _lists(files: Sequence[Path]) -> Iterator[tuple[Path, Path, str]]:
    """Each list, the folder that it applies to, and its split."""
    for file in files:
        if file.suffix.lower() != ".txt":
            continue
        folders = [plain(parent.name) for parent in file.parents]
        both = _BOTH if joins_train_and_val(file.stem) else None
        if "imagesets" not in folders[:2]:
            root, name = file.parent, both or split_name(file.stem)
        elif folders[0] in ("main", "imagesets"):  # Segmentation and Layout are other tasks' splits
            root, name = file.parents[folders.index("imagesets") + 1], both or split_in(file.stem)
        else:
            continue
        if name and not any(file.with_suffix(suffix).exists() for suffix in (".xml", ".json")):
            yield file, root, name
