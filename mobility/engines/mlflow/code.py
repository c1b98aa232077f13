"""The copy of the package that a registered model carries."""

import hashlib
import shutil
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

_PACKAGE = Path(__file__).parents[2]


def _name_of_copy(package: Path) -> str:
    sources = b"".join(source.read_bytes() for source in sorted(package.rglob("*.py")))
    return f"mobility_model_{hashlib.sha256(sources).hexdigest()[:12]}"


def copy_package(into: Path) -> Path:
    """Under a name of its own, so that a model always runs the code it was trained with."""
    copy = into / _name_of_copy(_PACKAGE)
    for source in _PACKAGE.rglob("*.py"):
        target = copy / source.relative_to(_PACKAGE)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, target)
    return copy


def package_to_run() -> str:
    """This copy, or the installed package if its code is the same: that has its kernels compiled already."""
    with suppress(ImportError):
        installed = find_spec("mobility")
        if installed and installed.origin and _name_of_copy(Path(installed.origin).parent) == _PACKAGE.name:
            return "mobility"
    return _PACKAGE.name
