import pytest

from mobility.sources.files import list_source
from mobility.sources.layouts import FIXES
from mobility.sources.settings import InputSettings
from mobility.sources.source import open_source


@pytest.fixture
def save(tmp_path):
    """Writes text or bytes to a path below the test's folder."""

    def save(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


@pytest.fixture
def read(tmp_path):
    """Gives the typed columns of a path, by default the test's folder."""

    def read(path=tmp_path, layout=FIXES, timezone="Europe/Berlin", **options):
        source = open_source(list_source(str(path), layout), layout, InputSettings(fixes=".", **options), timezone)
        return source.read_all().to_pydict()

    return read
