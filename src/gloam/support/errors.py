"""The one exception that users are meant to see."""

from gloam.support.addresses import may_hold_secret, mistyped_name, without_secrets


class GloamError(Exception):
    """Bad input or a missing resource. The message names the file and the remedy, and no password."""

    def __init__(self, message: object) -> None:
        super().__init__(without_secrets(str(message)))


def nothing_at(path: object) -> GloamError:
    """For a path that does not exist, which may be a camera's mistyped address."""
    if not may_hold_secret(text := str(path)):
        return GloamError(f"{path} does not exist. Check the path.")
    return GloamError(
        f"Cannot open {mistyped_name(text)}. Give detect or stream an rtsp:// or http(s):// address, as text."
    )
