"""The one error that users are meant to see."""


class BadInput(ValueError):
    """Something the user gave cannot be used. The message is one line: the cause, then the remedy."""


class Stuck(BadInput):
    """A thread is left behind in native code, which may abort the process as Python shuts down."""
