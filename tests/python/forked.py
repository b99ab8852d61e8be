"""A recipe lasts for its process, so each case that applies one runs in a fork."""

import multiprocessing
import os
import sys


def in_a_fork(work, *arguments):
    """What `work` returns. If it raises, its traceback is printed, and this raises EOFError."""
    receiver, sender = multiprocessing.Pipe(duplex=False)
    if (child := os.fork()) == 0:
        try:
            sender.send(work(*arguments))
        except BaseException:
            sys.excepthook(*sys.exc_info())
        os._exit(0)
    sender.close()
    result = receiver.recv()
    os.waitpid(child, 0)
    return result
