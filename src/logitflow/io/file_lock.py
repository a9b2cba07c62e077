"""Advisory file locks, which the kernel releases however the process ends."""

import fcntl


def acquire_file_lock(descriptor: int, shared: bool = False, blocking: bool = True) -> bool:
    """Lock `descriptor` until it is closed. Return False if that would block and must not."""
    operation = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
    try:
        fcntl.flock(descriptor, operation if blocking else operation | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
