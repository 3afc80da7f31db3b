"""One look for every progress bar."""

from typing import NoReturn

from tqdm import tqdm


def progress(description: str, total: int, unit: str) -> "tqdm[NoReturn]":
    """A bar on standard error that appears only once the work has taken a second."""
    return tqdm(desc=description, total=total, unit=f" {unit}", delay=1, mininterval=1, leave=False)
