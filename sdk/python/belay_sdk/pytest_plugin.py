"""The fixtures with which a test runs a workflow with its real agents."""

from collections.abc import Iterator
from pathlib import Path

import pytest

from .client import Client
from .testing import LocalServer


@pytest.fixture
def belay_project(request: pytest.FixtureRequest) -> Path:
    """The nearest folder above the test that has `contracts`. Override it to name another."""
    for folder in request.path.parents:
        if (folder / "contracts").is_dir():
            return folder
    pytest.fail("no folder above this test has `contracts`; define the fixture `belay_project`")


@pytest.fixture
def belay_server(
    belay_project: Path, tmp_path_factory: pytest.TempPathFactory
) -> Iterator[LocalServer]:
    """A server of the test's own, with no runs yet."""
    server = LocalServer(belay_project, tmp_path_factory.mktemp("belay"))
    yield server
    server.kill()
    # pytest shows this if the test has failed.
    print(server.log.read_text(errors="replace"))


@pytest.fixture
def belay(belay_server: LocalServer) -> Client:
    """A client of that server: `belay.start(WORKFLOW, INPUT).wait()`."""
    return belay_server.client
