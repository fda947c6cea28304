import gzip
import io
import stat
import tarfile
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zstandard
from PIL import Image

from barnraise.data import archives, files, pictures
from barnraise.data.archives import unpack
from barnraise.data.reading import check_head, read_records
from barnraise.data.records import Picture, Source
from barnraise.data.tables import parquet
from barnraise.protocol.errors import RefusedError
from barnraise.protocol.sources import Skipped

BULK = b"a" * 3_000_000


def as_zip(members):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return content.getvalue()


def as_tar(members, kind=tarfile.REGTYPE):
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w") as archive:
        for name, data in members.items():
            member = tarfile.TarInfo(name)
            member.size, member.type = len(data), kind
            archive.addfile(member, io.BytesIO(data))
    return content.getvalue()


def as_parquet(texts, **options):
    content = io.BytesIO()
    pq.write_table(pa.table({"text": texts}), content, compression="zstd", **options)
    return content.getvalue()


def picture(shade, size=4, kind="PNG"):
    content = io.BytesIO()
    Image.new("L", (size, size), shade).save(content, kind)
    return content.getvalue()


def link():
    member = zipfile.ZipInfo("a.txt")
    member.external_attr = (stat.S_IFLNK | 0o777) << 16
    return as_zip({member: b"elsewhere"})


def encrypted():
    content = bytearray(as_zip({"a.txt": b"a"}))
    content[content.index(b"PK\x01\x02") + 8] |= 1
    return bytes(content)


def read(tmp_path, content, name="upload"):
    (tmp_path / "0a1b").write_bytes(content)
    return list(read_records(Source(name, tmp_path / "0a1b")))


def test_a_folder_its_zip_and_its_tar_give_the_same_records(tmp_path):
    members = {
        "z.jsonl.gz": gzip.compress(b'{"text": "last"}\n'),
        "b/é.parquet": as_parquet(["second"]),
        "b.md": b"third",
        "a.csv": b"text\nfirst\n",
        "README.md": b"About",
        "config.json": b'{"size": 1}',
        "blank.txt": b"\n",
        "paper.pdf": b"%PDF-1.7",
        ".DS_Store": b"\0",
        "__MACOSX/._a.csv": b"\0",
    }
    for name, data in members.items():
        (tmp_path / "mine" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "mine" / name).write_bytes(data)
    items = list(read_records(Source("upload", tmp_path / "mine")))
    texts = [item.text for item in items if not isinstance(item, Skipped)]
    assert texts == ["first", "second", "third", "last"]
    skipped = [item.part for item in items if isinstance(item, Skipped)]
    assert skipped == ["README.md", "blank.txt", "config.json", "paper.pdf"]
    assert read(tmp_path, as_zip(members)) == items
    assert read(tmp_path, gzip.compress(as_tar(members))) == items


def test_an_unclear_table_is_not_passed_over_for_the_note_beside_it(tmp_path):
    with pytest.raises(RefusedError, match="'left', 'right'"):
        read(tmp_path, as_zip({"a.csv": b"left,right\na,b\n", "notes.txt": b"Hello"}))


def test_pictures_take_their_class_from_their_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(pictures, "MAX_PIXELS", 100)
    members = {
        "pets/train/cat/1.PNG": picture(1),
        "pets/train/dog/1.jpg": picture(2, kind="JPEG"),
        "pets/val/cat/2.png": picture(3),
        "pets/test/1.png": picture(4),
        "pets/cover.png": picture(5),
        "pets/train/dog/big.png": picture(6, size=11),
        "pets/train/dog/cut.png": picture(7)[:-20],
        "pets/labels.csv": b"file,label\n",
    }
    items = read(tmp_path, as_zip(members))
    kept = [item for item in items if isinstance(item, Picture)]
    assert [each.label for each in kept] == ["cat", "dog", "cat"]
    assert all(each.content == members[each.part] for each in kept)
    reasons = [item.reason for item in items if isinstance(item, Skipped)]
    causes = ["no class", "among pictures", "no class", "pixels", "damaged"]
    assert all(cause in reason for cause, reason in zip(causes, reasons, strict=True))
    assert read(tmp_path, as_zip({"1.png": picture(1)}), "cats.zip")[0].label == "cats"


def test_illustrations_do_not_make_writings_an_album(tmp_path):
    items = read(tmp_path, as_zip({"a.md": "A", "img/1.png": picture(1), "img/2.png": picture(2)}))
    assert [type(item).__name__ for item in items] == ["Passage", "Skipped", "Skipped"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        *((as_zip({name: b"a"}), "escapes") for name in ("../a", "/a", "b\\..\\..\\a", "C:/a")),
        (as_tar({"b/../../a.txt": b"a"}), "escapes"),
        (link(), "link"),
        *((as_tar({"a": b""}, kind), "link") for kind in (tarfile.SYMTYPE, tarfile.LNKTYPE)),
        (encrypted(), "encrypted"),
        (as_zip({"a.txt": b"a", "./a.txt": b"b"}), "twice"),
        (as_zip({"a.zip": as_zip({"a.txt": b"a"})}), "nested"),
        (as_zip({f"{number}.txt": b"a" for number in range(11)}), "too many files"),
        (as_zip({"a.txt": BULK}), "expands too far"),
        (gzip.compress(as_tar({"a.txt": BULK})), "expands too far"),
        (as_zip({"a.txt": b"a"})[:-10], "damaged"),
        (as_tar({"a.txt": b"a", "b.txt": b"b"})[:1024], "damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_unsafe_archive_is_neither_read_nor_unpacked(tmp_path, monkeypatch, content, cause):
    monkeypatch.setattr(archives, "MAX_MEMBERS", 10)
    monkeypatch.setattr(files, "_FREE_BYTES", 100_000)
    with pytest.raises(RefusedError, match=f"upload.*{cause}"):
        read(tmp_path, content)
    with pytest.raises(RefusedError, match=f"upload.*{cause}"):
        unpack(tmp_path / "0a1b", "upload", tmp_path / "in" / "model")
    assert not (tmp_path / "in").exists()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt.gz", gzip.compress(BULK)),
        ("a.txt.zst", zstandard.compress(BULK)),
        ("a.xlsx", as_zip({"xl/sharedStrings.xml": BULK})),
        ("a.parquet", as_parquet([BULK.decode()])),
        ("repeats.parquet", as_parquet(["a" * 10_000] * 300)),
        ("a.zip", as_zip({f"{n}.txt.gz": gzip.compress(BULK[:90_000]) for n in range(30)})),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_nothing_expands_without_bound(tmp_path, monkeypatch, name, content):
    monkeypatch.setattr(files, "_FREE_BYTES", 100_000)
    with pytest.raises(RefusedError, match="expands too far"):
        read(tmp_path, content, name)


def test_parquet_is_decoded_in_limited_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "MAX_MEMORY_BYTES", 300 * 10**6)
    repeats = pa.DictionaryArray.from_arrays([0] * 256, [BULK.decode()])
    with pytest.raises(RefusedError, match="300 MB of memory"):
        read(tmp_path, as_parquet(repeats, store_schema=False, dictionary_pagesize_limit=10**7))


def test_a_models_folder_is_accepted_and_unpacked(tmp_path):
    content = as_zip({"m/config.json": b"{}", "m/model.safetensors": bytes(9), "m/.git/a": b"a"})
    check_head(content, "model.zip")
    (tmp_path / "0a1b").write_bytes(content)
    unpack(tmp_path / "0a1b", "model.zip", tmp_path / "out")
    unpacked = {path.name: path.read_bytes() for path in (tmp_path / "out" / "m").iterdir()}
    assert unpacked == {"config.json": b"{}", "model.safetensors": bytes(9)}
