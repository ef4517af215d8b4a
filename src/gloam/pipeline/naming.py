"""Names for the files that are made from each source, so that none takes another's."""

from collections.abc import Callable, Iterable
from pathlib import PurePosixPath

from gloam.data.pairing import plain


def with_suffix(name: str, suffix: str) -> str:
    return str(PurePosixPath(name).with_suffix(suffix))


def distinct(names: Iterable[str], wanted: Callable[[str], str], reserved: str = "") -> dict[str, str]:
    """Each name's wanted output; but where a.jpg and a.png both want a.txt, a.jpg.txt and a.png.txt."""
    wishes = {name: wanted(name) for name in names}
    rivals: dict[str, list[str]] = {plain(reserved): [reserved]}
    for name, wish in wishes.items():
        rivals.setdefault(plain(wish), []).append(name)
    taken = set(rivals)
    targets = {}
    for name, wish in wishes.items():
        target = wish
        if len(rivals[plain(wish)]) > 1 and name != wish:
            target = name + PurePosixPath(wish).suffix
            while plain(target) in taken:
                target += PurePosixPath(wish).suffix
            taken.add(plain(target))
        targets[name] = target
    return targets
