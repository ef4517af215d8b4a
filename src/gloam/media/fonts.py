"""A font that can spell a model's class names."""

from contextlib import suppress
from functools import lru_cache

from PIL import ImageFont

Font = ImageFont.FreeTypeFont | ImageFont.ImageFont

# Pillow's own font has only ASCII. Each of these ships with Linux, macOS or Windows.
_SYSTEM_FONTS = ("DejaVuSans.ttf", "arial.ttf", "Arial Unicode.ttf", "NotoSansCJK-Regular.ttc", "msyh.ttc")


@lru_cache(maxsize=32)
def font_for(names: tuple[str, ...], size: int) -> tuple[Font, list[str]]:
    """The font, and the names as it can show them: one that it cannot spell becomes its category id."""
    fonts = [ImageFont.load_default(size)]
    if not all(name.isascii() for name in names):
        for file in _SYSTEM_FONTS:
            with suppress(OSError):
                fonts.append(ImageFont.truetype(file, size))
    font = max(fonts, key=lambda font: sum(_spells(font, name) for name in names))
    return font, [name if _spells(font, name) else f"#{number}" for number, name in enumerate(names, 1)]


def _spells(font: Font, name: str) -> bool:
    missing = bytes(font.getmask("\uffff"))
    return all(letter.isascii() or bytes(font.getmask(letter)) != missing for letter in name)
