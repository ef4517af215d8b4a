"""Telling cameras from files, and naming them without their passwords."""

import os
import re
from typing import NamedTuple
from urllib.parse import quote

_ADDRESS = re.compile(r"([A-Za-z][A-Za-z0-9+]+):/+(.*)", re.DOTALL)  # a Path leaves one slash of the two
_HOST = r"(?:\[[^\]]*\]|[^/?#@:]*)"
_SETTING = re.compile(r"[/?&;][\w.-]+=")
_LOGIN_OR_SETTINGS = re.compile(r"(?s)(?<=[^/\\:]{2}:).*@|[?&;][\w.-]+=.*")  # and no C:\me@work
# An address within a sentence. Its password may hold spaces, and the marks that follow it are not its own.
_QUOTED = re.compile(r"""\b[A-Za-z][A-Za-z0-9+]+:/+(?:[^\s/@:]*:(?!\d+\b).*@)?\S*[^\s.,:;)'"]""")
_BARE_LOGIN = re.compile(r"(?<![\w.-])([\w.-]{2,}:)(?![/\\\s])\S+(?=@[\w\[])")  # admin:secret@camera
# The settings that tell one camera's streams apart. Any other may be a secret.
_HARMLESS = re.compile(r"(?i)(action|camera|chn?|channel|monitor|profile|src|stream|subtype)=[\w.-]{1,32}")


class _Parts(NamedTuple):
    scheme: str
    login: str
    rest: str  # from the host on


def is_live(source: object) -> bool:
    if isinstance(source, str):
        return is_webcam(source) or bool(re.match(r"(?i)(rtsp|http)s?://", source))
    return is_webcam(source)


def is_webcam(source: object) -> bool:
    if isinstance(source, str):
        return source.isascii() and source.isdecimal() and not os.path.exists(source)
    return isinstance(source, int)


def is_address(source: str) -> bool:
    return bool(_ADDRESS.fullmatch(source))


def may_hold_secret(source: str) -> bool:
    return is_address(source) or bool(_LOGIN_OR_SETTINGS.search(source))


def public_name(source: str | int) -> str:
    """For results, logs and errors: with no login, and only those settings that choose a stream."""
    if not is_address(str(source)):
        return str(source)
    scheme, login, rest = _split(str(source))
    if "@" in rest and (login or re.match(rf"{_HOST}:", rest)):  # what looks like the host may be a password
        return f"{scheme}://..."
    place, _, query = rest.partition("#")[0].partition("?")
    if setting := _SETTING.search(place):  # some recorders take /user=a&password=b&channel=1
        place, query = place[: setting.start() + 1].rstrip("&;"), f"{place[setting.start() + 1 :]}&{query}"
    # A login within the path; and the start of one, which a shell has cut off at an unquoted & or ;
    place = re.sub(r"(?<=/)[^/]*:[^@]*@", "", place)
    place = re.sub(rf"^((?>{_HOST})):(?!\d*(/|$))[^/]*", r"\1:...", place)
    kept = "&".join(filter(_HARMLESS.fullmatch, re.split(r"[&;]", query)))
    return f"{scheme}://{place}{'?' * bool(kept)}{kept}"


def mistyped_name(text: str) -> str:
    """For what `may_hold_secret`, though it is no proper address."""
    return public_name(text) if is_address(text) else _LOGIN_OR_SETTINGS.sub("...", text)


def without_secrets(message: str) -> str:
    """An error may quote a camera's address that was given in another argument's place."""
    return _BARE_LOGIN.sub(r"\1...", _QUOTED.sub(lambda found: public_name(found[0]), message))


def connectable(address: str) -> str:
    """People paste passwords as they are, but FFmpeg ends a login at the first / ? or #."""
    scheme, login, rest = _split(address)
    if scheme.startswith("http") and re.match(rf"{_HOST}:\d+[/?]", login):  # a port, and an @ in the path
        return f"{scheme}://{login}@{rest}"
    return f"{scheme}://{quote(login, safe='%:')}{'@' * bool(login)}{rest}"


def _split(address: str) -> _Parts:
    """Where it is in doubt, more is taken for the login, and so hidden."""
    found = _ADDRESS.fullmatch(address)
    assert found
    scheme, rest = found[1].lower(), found[2]
    first = rest.find("@")
    if first < 0 or re.match(rf"{_HOST}[/?#]", rest):
        return _Parts(scheme, "", rest)
    if re.match(rf"{_HOST}:\d+[/?]", rest) and _SETTING.search(rest, 0, first):
        return _Parts(scheme, "", rest)
    setting = _SETTING.search(rest, first + len(re.split(r"[/?]", rest[first:])[0]))
    last = rest.rfind("@", 0, setting.start() if setting else None)
    return _Parts(scheme, rest[:last], rest[last + 1 :])
