"""The one exception that users are meant to see."""


class GloamError(Exception):
    """Bad input or a missing resource. The message names the file and the remedy."""
