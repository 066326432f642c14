"""The largest datasets that are read, and the check of a count. Each limit is far above real use."""

from numbers import Integral

MAX_FILE_BYTES = 4_000_000_000
MAX_ROWS = 20_000_000
MAX_SUBJECTS = 1_000_000
MAX_ADDL = 1_000_000
MAX_DOSES = 1_000_000_000  # in a dataset, with ADDL expanded
MAX_OVERLAPPING_COURSES = 100  # rows of one subject whose ADDL doses are under way at once
MIN_DURATION = 1e-9
MAX_STATES = 50


def check_whole(
    name: str,
    value: object,
    least: int | None = None,
    most: int | None = None,
    error: type[Exception] = ValueError,
) -> None:
    """Refuse anything but a whole number from `least` to `most`. With `most`, give `least` too."""
    whole = int(value) if isinstance(value, Integral) and not isinstance(value, bool) else None
    if whole is None or (least is not None and whole < least) or (most is not None and whole > most):
        span = "" if least is None else f", {least} or more" if most is None else f" from {least} to {most:,}"
        raise error(f"{name} is {value!r}. Use a whole number{span}.")
