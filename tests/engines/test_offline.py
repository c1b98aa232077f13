"""What a machine without a network is told."""

import socket

import pytest

from mobility import MobilityError
from mobility.engines.spark import jars, java


@pytest.mark.slow
def test_jars_that_cannot_be_fetched_are_named_with_their_folder(tmp_path, monkeypatch):
    home = java.java_home()
    monkeypatch.setenv("JAVA_HOME", str(home))
    monkeypatch.setenv("MOBILITY_CACHE", str(tmp_path))
    with socket.socket() as proxy:  # bound but not listening, so it refuses the download
        proxy.bind(("127.0.0.1", 0))
        monkeypatch.setenv("https_proxy", f"http://127.0.0.1:{proxy.getsockname()[1]}")
        with pytest.raises(MobilityError, match=f"To work offline, put the jars of .*delta-storage.* in {tmp_path}"):
            jars.jars(jars.apache_build(), [jars.DELTA])


def test_java_that_cannot_be_fetched_names_java_home(monkeypatch):
    def offline(package, prefix):
        raise OSError("no route")

    monkeypatch.setattr(java, "SUPPORTED_JAVA", ())
    monkeypatch.setattr(java, "install_from_conda_forge", offline)
    with pytest.raises(MobilityError, match=r"no route.*set JAVA_HOME"):
        java.java_home()
