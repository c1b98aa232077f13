import os
import subprocess
import sys
from pathlib import Path

import mobility


def test_every_kernel_loads_and_runs_with_nowhere_to_cache_it():
    root = Path(mobility.__file__).parents[1]
    sources = [path for path in root.glob("mobility/**/*.py") if "njit" in path.read_text()]
    modules = [".".join(path.relative_to(root).with_suffix("").parts) for path in sources]
    script = f"import {', '.join(modules)}; print(mobility.core.jit.cached_njit(mobility.core.clock.weekday)(0))"
    # The one place that numba may then use exists only in a notebook.
    environment = {**os.environ, "NUMBA_CACHE_LOCATOR_CLASSES": "IPythonCacheLocator"}
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert done.stdout == "3\n", done.stderr  # 1970 began on a Thursday
