"""Work for a child process, in a module that it can import."""

import os
import signal


def die(progress):
    os.kill(os.getpid(), signal.SIGKILL)
