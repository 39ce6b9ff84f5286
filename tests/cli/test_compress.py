import subprocess
import sys

from ctxwire import compress
from tests.compression.support import as_csv, sales

TABLE = as_csv(sales()).replace("Quito", "Zürich")


def run(*arguments, given=b""):
    return subprocess.run([sys.executable, "-m", "ctxwire", "compress", *arguments], input=given, capture_output=True)


def test_it_prints_the_compressed_text_and_nothing_else(tmp_path):
    (file := tmp_path / "sales.csv").write_bytes(TABLE.encode())
    expected = compress(TABLE, budget=200, query="S00382")
    done = run(file, "--budget", "200", "--query", "S00382")
    assert done.stdout.decode() == expected.text
    assert f"to {expected.tokens}" in done.stderr.decode()


def test_standard_input_that_fits_comes_back_as_it_was():
    assert run("-", "--budget", "50", given=b"\xef\xbb\xbfa\r\n\x1b[1mb").stdout == b"\xef\xbb\xbfa\r\n\x1b[1mb"


def test_a_file_in_another_encoding_gets_a_message_with_the_fix(tmp_path):
    (file := tmp_path / "sales.csv").write_bytes(TABLE.encode("cp1252"))
    refused = run(file, "--budget", "200")
    assert (refused.returncode, refused.stdout) == (1, b"")
    assert refused.stderr.startswith(b"ctxwire: The text is not utf-8")
    assert "Zürich" in run(file, "--budget", "200", "--content-type", "text/csv; charset=cp1252").stdout.decode()
    file.write_bytes(TABLE.encode("utf-16"))
    assert "Zürich" in run(file, "--budget", "200").stdout.decode()
