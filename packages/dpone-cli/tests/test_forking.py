"""Work that a child process does, or this one where no child can."""

import errno
import subprocess
import sys

import pytest

PROGRAM = """
import os, signal
from unittest.mock import Mock
from dpone.cli.forking import while_importing
{obstacle}
print(while_importing("json", os.getpid) == os.getpid())
"""


@pytest.mark.parametrize(
    "obstacle",
    [
        "",
        "signal.signal(signal.SIGCHLD, signal.SIG_IGN)",
        f"os.fork = Mock(side_effect=OSError({errno.EAGAIN}, 'No more processes'))",
    ],
)
def test_the_process_does_the_work_itself_only_if_a_child_cannot(obstacle):
    said = subprocess.check_output([sys.executable, "-c", PROGRAM.format(obstacle=obstacle)])
    assert said.split() == [str(bool(obstacle)).encode()]
