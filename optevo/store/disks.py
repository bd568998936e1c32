"""What the file system under a run folder can be trusted with."""

from pathlib import Path
from typing import NamedTuple

import psutil

_LOCAL = {"apfs", "bcachefs", "btrfs", "ext2", "ext3", "ext4", "f2fs", "hfs", "ntfs", "overlay"}
_LOCAL |= {"ramfs", "refs", "tmpfs", "ufs", "xfs", "zfs"}
_OWN_LOCKS = {"nolock", "nobrl", "localflock", "noflock"}
_OWN_LOCKS |= {f"local_lock={each}" for each in ("all", "flock", "posix")}


class Disk(NamedTuple):
    """A file system that is not known to be local is taken to be remote.

    Attributes:
        is_local: Whether all who open a file share memory. SQLite's write-ahead log needs that,
            and does not check it.
        has_locks: Whether a lock on a file holds for every machine.
    """

    is_local: bool
    has_locks: bool


def disk_of(folder: Path) -> Disk:
    path = folder.resolve()
    mounts = [x for x in psutil.disk_partitions(all=True) if path.is_relative_to(x.mountpoint)]
    if not mounts:
        return Disk(is_local=False, has_locks=True)
    mount = max(reversed(mounts), key=lambda each: len(each.mountpoint))
    return Disk(mount.fstype.lower() in _LOCAL, _OWN_LOCKS.isdisjoint(mount.opts.split(",")))
