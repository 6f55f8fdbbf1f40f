"""Damages a store of format 1, or makes it name what no release knows, with valid checksums.

The encoding is that of docs/storage.md in release 0.1.
"""

import ctypes
import ctypes.util
import functools
import struct

SNAPSHOT, LOG_ENTRY = 0, 1


@functools.cache
def _xxh3():
    function = ctypes.CDLL(ctypes.util.find_library("xxhash")).XXH3_64bits_withSeed
    function.argtypes = ctypes.c_char_p, ctypes.c_size_t, ctypes.c_uint64
    function.restype = ctypes.c_int64  # SQL holds the same bits as a signed number.
    return function


def _digest(data, seed=0):
    return _xxh3()(data, len(data), seed % 2**64)


def _string(data):
    return struct.pack("<Q", len(data)) + data


class StoredSession:
    """The rows of one session."""

    def __init__(self, store, key):
        self.store = store
        self.key = key.removeprefix("default").encode()  # That tenant is stored with no name.
        self.head = f"name = {store.literal(self.key)}"
        columns = f"{store.hex('uid')}, revision, snapshot_revision, {store.hex('summary')}"
        ((uid, revision, snapshot_revision, summary),) = store.sql(
            f"SELECT {columns} FROM heads WHERE {self.head}"
        )
        self.uid, self.summary = bytes.fromhex(uid), bytes.fromhex(summary)
        self.revision, self.snapshot_revision = int(revision), int(snapshot_revision)
        assert self.revision > self.snapshot_revision, f"{key} has no log"
        records = f"uid = {store.literal(self.uid)}"
        self.snapshot = f"{records} AND kind = {SNAPSHOT}"
        self.last_entry = f"{records} AND kind = {LOG_ENTRY} AND revision = {self.revision}"

    def _read(self, table, column, where):
        ((data,),) = self.store.sql(f"SELECT {self.store.hex(column)} FROM {table} WHERE {where}")
        return bytes.fromhex(data)

    def _flip_a_bit(self, table, column, where):
        data = bytearray(self._read(table, column, where))
        data[len(data) // 2] ^= 4
        self.store.sql(f"UPDATE {table} SET {column} = {self.store.literal(data)} WHERE {where}")

    def flip_a_bit_of_the_head(self):
        self._flip_a_bit("heads", "summary", self.head)

    def flip_a_bit_of_the_snapshot(self):
        self._flip_a_bit("records", "data", self.snapshot)

    def flip_a_bit_of_the_log(self):
        self._flip_a_bit("records", "data", self.last_entry)

    def lose_the_snapshot(self):
        self.store.sql(f"DELETE FROM records WHERE {self.snapshot}")

    def lose_the_last_entry(self):
        self.store.sql(f"DELETE FROM records WHERE {self.last_entry}")

    def lose_a_piece_of_the_snapshot(self):
        token = f"(SELECT token FROM records WHERE {self.snapshot})"
        self.store.sql(f"DELETE FROM pieces WHERE place = 1 AND token = {token}")

    def cut_a_piece_of_the_log(self):
        token = f"(SELECT token FROM records WHERE {self.last_entry})"
        self.store.sql(f"UPDATE pieces SET data = substr(data, 2) WHERE token = {token}")

    def rename(self, old, new):
        """Replaces the name of a method or a hyperparameter with another of the same length."""
        old, new, store = _string(old.encode()), _string(new.encode()), self.store
        snapshot = self._read("records", "data", self.snapshot)
        assert len(old) == len(new)
        assert old in snapshot
        assert old in self.summary
        # Both checksums must first come out as 0.1 wrote them, or this would be plain damage.
        assert store.sql(f"SELECT checksum FROM records WHERE {self.snapshot}") == [
            [str(self._checksum(snapshot))]
        ]
        assert store.sql(f"SELECT stamp FROM heads WHERE {self.head}") == [
            [str(self._stamp(self.summary))]
        ]
        assert self._sealed(snapshot[:-8]) == snapshot

        snapshot = self._sealed(snapshot[:-8].replace(old, new))
        summary = self.summary.replace(old, new)
        store.sql(
            f"UPDATE records SET data = {store.literal(snapshot)},"
            f" checksum = {self._checksum(snapshot)} WHERE {self.snapshot}"
        )
        store.sql(
            f"UPDATE heads SET summary = {store.literal(summary)},"
            f" stamp = {self._stamp(summary)} WHERE {self.head}"
        )

    @staticmethod
    def _sealed(data):
        return data + struct.pack("<q", _digest(data))

    def _checksum(self, snapshot):
        place = _string(self.uid) + struct.pack("<BQQQ", SNAPSHOT, self.snapshot_revision, 0, 1)
        return _digest(snapshot, seed=_digest(place))

    def _stamp(self, summary):
        revision = struct.pack("<Q", self.revision)
        return _digest(_string(self.key) + _string(self.uid) + revision + _string(summary))
