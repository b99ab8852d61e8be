"""The state of one simulated Mac, which is the truth about its GPU."""

import os
import struct
from collections import namedtuple
from pathlib import Path

# As in tests/cpp/apple/stand_in/ledger.h and device/queue.cpp.
Account = namedtuple(
    "Account",
    "pid allocated_bytes peak_allocated_bytes driver_bytes kernels commits waits stalls graphs committed_work_ns",
)
Buffer = namedtuple("Buffer", "pid committed_ns start_ns end_ns kernels")
_HEADER = struct.Struct("2q")
_ACCOUNT = struct.Struct(f"{len(Account._fields)}q{128 * 24}x")
_LEDGER_BYTES = _HEADER.size + 1024 * _ACCOUNT.size


class Machine:
    """Without a folder, the one that this process runs on. Times are those of time.monotonic_ns()."""

    def __init__(self, folder: str | Path | None = None) -> None:
        self.folder = Path(folder or os.environ["SIMULATED_MAC_STATE"])

    def create(self) -> None:
        """A machine that exists stays as it is."""
        self.folder.mkdir(parents=True, exist_ok=True)
        (self.folder / "buffers").touch()
        with open(self.folder / "ledger", "ab") as ledger:
            ledger.truncate(_LEDGER_BYTES)

    def accounts(self) -> list[Account]:
        """One for each process that has used the GPU, in that order."""
        with open(self.folder / "ledger", "rb") as ledger:
            opened, _ = _HEADER.unpack(ledger.read(_HEADER.size))
            return [Account(*fields) for fields in _ACCOUNT.iter_unpack(ledger.read(opened * _ACCOUNT.size))]

    def own_account(self) -> Account:
        return next(account for account in reversed(self.accounts()) if account.pid == os.getpid())

    def buffers(self, pid: int | None = None) -> list[Buffer]:
        """The command buffers that have been committed. The last ones may not have ended."""
        lines = (self.folder / "buffers").read_text().split("\n")[:-1]
        return [buffer for line in lines if pid in (None, (buffer := Buffer(*map(int, line.split()))).pid)]

    def busy(self, start_ns: int, end_ns: int, pid: int | None = None) -> float:
        """The share of this time in which the GPU worked."""
        overlaps = (min(buffer.end_ns, end_ns) - max(buffer.start_ns, start_ns) for buffer in self.buffers(pid))
        return sum(overlap for overlap in overlaps if overlap > 0) / (end_ns - start_ns)
