"""The public files that MEMIT's authors serve."""

import os
from pathlib import Path

import pooch

from factwright.errors import InputError, first_line
from factwright.store import store_folder

_DATA_URL = "https://memit.baulab.info/data/dsets"


def download(name: str) -> Path:
    """Each file is fetched once."""
    url = f"{os.environ.get('FACTWRIGHT_DATA_URL', _DATA_URL).rstrip('/')}/{name}"
    try:
        return Path(pooch.retrieve(url, None, fname=name, path=store_folder() / "downloads", progressbar=True))
    except OSError as error:
        raise InputError(
            f"Cannot download {url}: {first_line(error)}. Fetch the file another way and give its path."
        ) from error
