"""An agent of a real framework on a remote worker, with each part killed at every point."""

import os
import signal
import subprocess
import sys

import pytest
from test_frameworks import POINTS, kill_at_each_point, made_durable, model  # noqa: F401


@pytest.mark.usefixtures("model")
def test_no_finished_call_is_repeated_and_a_refund_that_is_cut_off_waits(project):
    project.write("support.py", made_durable("pydantic_ai"))
    run = {"remote": True, "concurrency": len(POINTS), "command": None, "env": [], "pool": 2}
    project.agent("support", "support.py", run=run)
    project.serve()
    command = [sys.executable, "-m", "belay_sdk.remote", "--server", project.server.address]
    command += ["--agent", "support", "--pool", "1", "--"]
    command += [sys.executable, "-m", "belay_sdk", "support.py"]
    workers = [subprocess.Popen(command, cwd=project.folder)]

    def kill_worker(_):
        workers[-1].kill()
        workers.append(subprocess.Popen(command, cwd=project.folder))

    def kill_belay(_):
        project.server.kill()
        project.server.start()

    try:
        kill_at_each_point(project, "worker", kill_worker)
        kill_at_each_point(project, "belay", kill_belay)
        kill_at_each_point(project, "agent", lambda agent: os.kill(agent, signal.SIGKILL))
    finally:
        for worker in workers:
            worker.kill()
            worker.wait()
