import pytest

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
