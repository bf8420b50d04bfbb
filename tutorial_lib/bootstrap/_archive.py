"""The ZIP file or wheel from which Python may be importing the library."""

import zipfile
import zipimport
import zlib
from pathlib import Path

import tutorial_lib


def check() -> None:
    """Name the archive, and refuse a damaged one: Python imports from it without its checksums."""
    if not isinstance(tutorial_lib.__loader__, zipimport.zipimporter):
        return
    path = Path(tutorial_lib.__loader__.archive)
    try:
        with zipfile.ZipFile(path) as archive:
            is_whole = archive.testzip() is None
    except (zipfile.BadZipFile, zlib.error):
        is_whole = False
    if not is_whole:
        raise RuntimeError(f"{path.name} is damaged. Upload it again, and restart the session.")
    print(f"Using the library in {path.name}.")
