"""The folder of entries: private, bounded, and harmless when anything is wrong with it."""

import errno
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

import xpgrad as xg
from xpgrad.compiler import disk_cache, source_digest
from xpgrad.compiler.disk_cache import digest, read, write

A, B = digest("a"), digest("b")
VALUE = {"words": [1, -(2**62)], "code": b"\0\xff" * 100, "pairs": frozenset([(0, 1)])}
has_owners = pytest.mark.skipif(not hasattr(os, "geteuid"), reason="needs POSIX permissions")


@pytest.fixture(autouse=True)
def folder(disk):
    return disk


def entry(folder, key):
    return folder / f"{key}.xpgrad"


def entry_bytes(folder):
    return sum(path.stat().st_size for path in folder.glob("*.xpgrad"))


def test_what_is_written_is_read():
    assert read(A) is None
    write(A, VALUE)
    assert (read(A), read(B)) == (VALUE, None)


@pytest.mark.parametrize(
    "damage",
    [lambda d: b"", lambda d: d[:32], lambda d: d[:-1], lambda d: d + b"\0", lambda d: bytes(len(d))]
    + [lambda d, n=n: d[:n] + bytes([d[n] ^ 1]) + d[n + 1 :] for n in (0, 32, 150)],
)
def test_a_damaged_entry_is_not_read_and_can_be_replaced(folder, damage):
    write(A, VALUE)
    entry(folder, A).write_bytes(damage(entry(folder, A).read_bytes()))
    assert read(A) is None
    write(A, VALUE)
    assert read(A) == VALUE


def test_an_entry_under_another_name_is_not_read(folder):
    write(A, VALUE)
    entry(folder, A).rename(entry(folder, B))
    assert read(B) is None


@has_owners
def test_entries_are_private_whatever_the_umask(folder):
    previous = os.umask(0)
    try:
        write(A, VALUE)
    finally:
        os.umask(previous)
    assert [path.stat().st_mode & 0o777 for path in (folder, *folder.iterdir())] == [0o700, 0o600, 0o600]


@has_owners
@pytest.mark.parametrize("mode", [0o720, 0o702])
def test_nothing_that_others_could_write_is_read(folder, mode):
    write(A, VALUE)
    entry(folder, A).chmod(mode)
    assert read(A) is None
    write(A, VALUE)
    assert read(A) == VALUE
    folder.chmod(mode)
    write(B, VALUE)
    assert read(A) is None and not entry(folder, B).exists()


@has_owners
def test_a_folder_that_another_user_owns_is_not_read(folder, monkeypatch):
    write(A, VALUE)
    other = os.geteuid() + 1
    monkeypatch.setattr(os, "geteuid", lambda: other)
    folder.rename(disk_cache.folder())
    assert read(A) is None


@has_owners
def test_links_and_pipes_are_not_read(folder, tmp_path):
    write(A, VALUE)
    entry(folder, A).symlink_to(entry(folder, A).rename(tmp_path / "elsewhere"))
    os.mkfifo(entry(folder, B), 0o600)
    assert (read(A), read(B)) == (None, None)


def test_the_entries_used_longest_ago_go_first_and_other_files_stay(folder, monkeypatch):
    monkeypatch.setenv("XPGRAD_CACHE_SIZE", "40K")
    keys = [digest(str(number)) for number in range(11)]
    for age, key in enumerate(keys[:10]):
        write(key, age)
        os.utime(entry(folder, key), (1000 + age, 1000 + age))
    others = [folder / "notes.xpgrad", folder / f"{A}.txt", folder.parent / f"{A}.xpgrad"]
    for path in others:
        path.write_bytes(bytes(50_000))
        os.utime(path, (1, 1))
    assert read(keys[0]) == 0
    write(keys[10], 10)
    assert list(map(read, keys)) == [0, None, None, None, 4, 5, 6, 7, 8, 9, 10]
    assert all(path.exists() for path in others)


def test_the_size_stays_bounded_with_few_listings(folder, monkeypatch):
    monkeypatch.setenv("XPGRAD_CACHE_SIZE", "400K")
    listings, listdir = [], os.listdir
    with monkeypatch.context() as patch:
        patch.setattr(os, "listdir", lambda path: listings.append(path) or listdir(path))
        for number in range(300):
            write(digest(str(number)), bytes(4000))
    assert 300 << 10 < entry_bytes(folder) <= 400 << 10 and len(listings) < 15


def test_a_lost_tally_and_an_abandoned_write_are_made_good(folder, monkeypatch):
    for number in range(20):
        write(digest(str(number)), bytes(4000))
    (abandoned := folder / f"{A}.xpgrad-partial").write_bytes(b"half")
    os.utime(abandoned, (1, 1))
    (folder / "tally.xpgrad-size").unlink()
    monkeypatch.setenv("XPGRAD_CACHE_SIZE", "40K")
    write(B, VALUE)
    assert entry_bytes(folder) <= 40 << 10 and not abandoned.exists()


def test_an_entry_larger_than_the_cache_evicts_nothing(monkeypatch):
    monkeypatch.setenv("XPGRAD_CACHE_SIZE", "8K")
    write(A, VALUE)
    write(B, bytes(9000))
    assert (read(A), read(B)) == (VALUE, None)


def test_processes_write_read_and_evict_together(folder, monkeypatch):
    monkeypatch.setenv("XPGRAD_CACHE_SIZE", "100K")
    code = """if True:
        import random, sys
        from xpgrad.compiler.disk_cache import digest, read, write
        print(flush=True), sys.stdin.read()
        hits = 0
        for number in random.Random(sys.argv[1]).choices(range(40), k=250):
            found = read(key := digest(str(number)))
            assert found in (None, value := bytes([number]) * 4000)
            hits += found is not None
            write(key, value)
        assert hits > 20
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    workers = [subprocess.Popen([sys.executable, "-c", code, seed], **pipes) for seed in "abc"]
    for worker in workers:
        worker.stdout.readline()
    for worker in workers:
        worker.stdin.close()
        worker.stdout.close()
    assert [worker.wait(120) for worker in workers] == [0, 0, 0]
    assert entry_bytes(folder) <= 100 << 10 and not list(folder.glob("*-partial"))


@pytest.mark.parametrize(("call", "number"), [("mkdir", errno.EROFS), ("replace", errno.ENOSPC)])
def test_a_disk_that_refuses_is_silent_and_keeps_nothing(folder, monkeypatch, call, number):
    def refuse(*_):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(os, call, refuse)
    write(A, VALUE)
    assert read(A) is None and not list(folder.glob("*.xpgrad-partial"))


def test_a_file_in_place_of_the_folder_is_left_alone(tmp_path, monkeypatch):
    (tmp_path / "file").write_text("mine")
    monkeypatch.setenv("XPGRAD_CACHE_DIR", str(tmp_path / "file"))
    write(A, VALUE)
    assert read(A) is None and (tmp_path / "file").read_text() == "mine"


def test_size_0_turns_it_off(folder, monkeypatch):
    write(A, VALUE)
    monkeypatch.setenv("XPGRAD_CACHE_SIZE", "0")
    write(B, VALUE)
    assert read(A) is None and entry(folder, A).exists() and not entry(folder, B).exists()


@pytest.mark.parametrize(
    ("setting", "size"),
    [("", 256 << 20), ("5000", 5000), ("2k", 2048), (" 500 MB ", 500 << 20), ("1.5GiB", 3 << 29)],
)
def test_sizes(monkeypatch, setting, size):
    monkeypatch.setenv("XPGRAD_CACHE_SIZE", setting)
    assert disk_cache.limit() == size


@pytest.mark.parametrize("setting", ["-1", "big", "M", "1e9", "inf", "1.2.3G", "9" * 400])
def test_a_bad_size_is_refused(monkeypatch, setting):
    monkeypatch.setenv("XPGRAD_CACHE_SIZE", setting)
    with pytest.raises(xg.XpgradError, match="XPGRAD_CACHE_SIZE must be a size"):
        disk_cache.limit()


@has_owners
@pytest.mark.parametrize(
    ("system", "xdg", "root"),
    [
        ("linux", "", "/home/u/.cache"),
        ("linux", "relative", "/home/u/.cache"),
        ("linux", "/fast", "/fast"),
        ("darwin", "", "/home/u/Library/Caches"),
    ],
)
def test_the_default_folder(monkeypatch, system, xdg, root):
    monkeypatch.delenv("XPGRAD_CACHE_DIR")
    monkeypatch.setenv("HOME", "/home/u")
    monkeypatch.setenv("XDG_CACHE_HOME", xdg)
    monkeypatch.setattr(sys, "platform", system)
    assert Path(disk_cache.folder()).parent == Path(root, "xpgrad")


def test_with_no_owners_only_the_profile_is_private(tmp_path, monkeypatch):
    monkeypatch.delattr(os, "geteuid", raising=False)
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path / "user"))
    for place, allowed in [("user/cache", True), ("user2", False), ("user/../other", False)]:
        monkeypatch.setenv("XPGRAD_CACHE_DIR", str(tmp_path / place))
        assert (disk_cache.folder() is not None) == allowed


def test_the_digest_follows_the_version_and_the_source(tmp_path, monkeypatch):
    source = tmp_path / "lower.py"
    monkeypatch.setattr(source_digest, "_paths", lambda: [str(source)])
    monkeypatch.setattr(source_digest, "_stamps", source_digest._stamps.__wrapped__)

    def digest_of(text, modified=1000):
        time.sleep(0.02)  # File times may move in ticks.
        source.write_text(text)
        os.utime(source, (modified, modified))
        return source_digest.source_digest.__wrapped__()

    first = digest_of("a = 1")
    assert first == digest_of("a = 1", modified=2000) == digest_of("a = 1", modified=time.time() + 1e6)
    assert digest_of("a = 2") not in (first, None)
    # Which of the two versions this process runs cannot be told.
    assert digest_of("a = 1", modified=time.time() - 0.01) is None
    assert not source_digest.is_as_imported()
    monkeypatch.setattr(xg, "__version__", "99")
    assert digest_of("a = 1") not in (first, None)


def test_the_digest_covers_every_module_that_the_compiler_can_import():
    package = Path(xg.__file__).parent
    layers = [package / name for name in ("backends", "core", "compiler")]
    expected = {path for layer in layers for path in layer.rglob("[!.]*.py")}
    assert set(map(Path, source_digest._paths())) == expected
