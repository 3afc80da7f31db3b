"""One look for every progress bar."""

import sys
from typing import NoReturn

from tqdm import tqdm


def progress(description: str, total: int, unit: str) -> tqdm[NoReturn]:
    """A bar on standard error that appears only once the work has taken a second.

    In a log, bars take turns on one line and are drawn seldom: stacking them would need escape codes.
    """
    position, seconds = (None, 1) if sys.stderr.isatty() else (0, 10)
    return tqdm(
        desc=description, total=total, unit=f" {unit}", delay=1, mininterval=seconds, position=position, leave=False
    )
