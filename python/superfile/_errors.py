"""The exceptions, in kinds that call for different reactions."""


class SuperfileError(Exception):
    """The base of every error that superfile raises, other than a `TypeError` for an argument."""


class InvalidInputError(SuperfileError, ValueError):
    """The request, its SQL or its data is wrong. Nothing was changed."""


class TableNotFoundError(SuperfileError, FileNotFoundError):
    """There is no table at this location."""


class TableExistsError(SuperfileError, FileExistsError):
    """There is a table at this location already."""


class StorageError(SuperfileError, OSError):
    """The disk or the object store failed or refused, or a file is missing. Nothing was changed."""


class CorruptError(SuperfileError):
    """Stored bytes are truncated or fail their checksum."""


class ConflictError(SuperfileError):
    """Other writers or a vacuum got in the way. Nothing was changed, and trying again may work."""


class CommitUnknownError(SuperfileError):
    """Storage failed in the middle of a commit. Look at the table before writing again."""


class ForkError(SuperfileError, RuntimeError):
    """This cannot be done in a forked process; the message says what to do instead."""
