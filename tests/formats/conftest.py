import pytest
from downloads import save

from eqloader import formats


@pytest.fixture
def pack(tmp_path):
    return lambda source, **options: formats.pack(
        tmp_path / source, tmp_path / "out", overwrite=True, **options
    )


@pytest.fixture
def write(tmp_path):
    def write(name, contents):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(
            contents.encode() if isinstance(contents, str) else contents
        )
        return tmp_path / name

    return write


@pytest.fixture
def unpacked(tmp_path):
    """Saves a dict of files in a folder, and returns the folder's name."""

    def unpacked(files, folder="data"):
        save(tmp_path / folder, files)
        return folder

    return unpacked
