"""Puts a second core to work while a command starts. Threads would only take turns."""

import os
import pickle
import signal
from collections.abc import Callable
from importlib import import_module
from typing import TypeVar, cast

T = TypeVar("T")


def while_importing(module: str, work: Callable[[], T]) -> T:
    """The result of `work`, which a child process does. It must have no effects."""
    # A launcher may pass on an ignored SIGCHLD, with which a child's status is thrown away.
    if not hasattr(os, "fork") or signal.getsignal(signal.SIGCHLD) == signal.SIG_IGN:
        return work()
    outlet, inlet = os.pipe()
    with os.fdopen(outlet, "rb") as answer, os.fdopen(inlet, "wb") as pipe:
        try:
            child = os.fork()
        except OSError:  # Such as at a limit on processes, or in a sandbox.
            return work()
        if not child:
            status = 1
            try:
                answer.close()
                pipe.write(pickle.dumps(work()))
                pipe.close()
                status = 0
            finally:
                os._exit(status)
        try:
            pipe.close()
            import_module(module)
            result = answer.read()
        except BaseException:
            os.kill(child, signal.SIGKILL)
            raise
        finally:
            _, status = os.waitpid(child, 0)
    # If the child has failed, this process meets the same error and can report it.
    return work() if status else cast(T, pickle.loads(result))
