import pytest

from capgym.errors import InputError
from capgym.source_files import read_text

TEXT = "<?xml version='1.0'?> “é” – €\nx = 1\n"  # noqa: RUF001


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("saved", [TEXT, TEXT.replace("\n", "\r\n"), TEXT + "\x1a"])
def test_text_reads_the_same_in_each_promised_encoding(tmp_path, encoding, saved):
    (tmp_path / "file").write_bytes(saved.encode(encoding))
    assert read_text(tmp_path / "file", "program") == TEXT


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_empty_file_is_an_empty_text(tmp_path, encoding, caplog):
    (tmp_path / "file").write_bytes("".encode(encoding))
    assert read_text(tmp_path / "file", "program") == "" and not caplog.records


@pytest.mark.parametrize("data", ["x = 'あいう、'".encode("shift-jis"), b"\x81\x8d\xe9", b"x\0y", bytes(range(256))])
def test_another_encoding_is_refused_and_not_guessed(tmp_path, data):
    (tmp_path / "file").write_bytes(data)
    with pytest.raises(InputError, match="Save it as UTF-8"):
        read_text(tmp_path / "file", "program")
