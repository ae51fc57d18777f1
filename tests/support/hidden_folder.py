"""As a Ray node's `sitecustomize`, this makes its processes those of another machine.

The driver's folder is not there, each attempt to use it is logged, and the temporary folder is the
node's own.
"""

import errno
import os
import sys
import tempfile

USES = {"open", "os.listdir", "os.scandir", "os.mkdir", "os.remove", "os.rename"}


def is_hidden(path):
    return isinstance(path, str | bytes | os.PathLike) and os.fsdecode(path).startswith(HIDDEN)


def absent(path):
    return FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)


def refuse(event, arguments):
    if event in USES and is_hidden(arguments[0]):
        with open(os.path.join(NODE, "attempts"), "a") as log:
            print(event, arguments[0], file=log)
        raise absent(arguments[0])


def stat(path, real_stat=os.stat, **options):
    if is_hidden(path):
        raise absent(path)
    return real_stat(path, **options)


if __name__ == "sitecustomize":  # pytest also imports it, to look for doctests
    HIDDEN, NODE = os.environ["HIDDEN_FOLDER"], os.environ["NODE_FOLDER"]
    sys.addaudithook(refuse)
    os.stat = stat
    tempfile.tempdir = os.path.join(NODE, "temporary")
