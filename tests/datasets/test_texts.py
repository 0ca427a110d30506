import unicodedata

import numpy as np
import pytest

import autograd_lab as al
from autograd_lab.datasets import text, texts

STORY = "“Où est le café?” said Zoë — she’d walked <far>, and it was late.\n" * 12


def whole(data):
    return data.tokenizer.decode(np.concatenate([data.train_tokens, data.test_tokens]))


def test_each_target_is_the_next_character_and_the_last_tenth_is_held_out():
    data = text(context=16)
    assert len(data.train_tokens) == len(whole(data)) * 9 // 10
    assert whole(data).endswith("THE END\n") and "Lewis Carroll" in repr(data)
    for (X, y), tokens in (data.train, data.train_tokens), (data.test, data.test_tokens):
        assert X.shape == y.shape == ((len(tokens) - 1) // 16, 16) and X.dtype == np.int64
        assert (X.ravel() == tokens[: X.size]).all() and (y.ravel() == tokens[1:][: y.size]).all()


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252", "decomposed"])
def test_a_file_reads_the_same_however_it_was_saved(encoding, ending, tmp_path):
    saved = STORY.replace("\n", ending)
    if encoding == "decomposed":
        saved, encoding = unicodedata.normalize("NFD", saved), "utf-8"
    (path := tmp_path / "my <story>.txt").write_bytes(saved.encode(encoding))
    data = text(path, context=8)
    assert whole(data) == STORY == data.tokenizer.decode(data.tokenizer.encode(saved))
    page = data._repr_mimebundle_()["text/html"]
    assert "my &lt;story&gt;.txt" in page and "<far>" not in page


@pytest.mark.parametrize("line", ["道可道，非常道。", "😀🎉 ok ", "Семьи. ", "x=[é]{#}"])
def test_any_script_in_utf8(line, tmp_path):
    (path := tmp_path / "a.txt").write_text(line * 30, "utf-8")
    assert whole(text(str(path), 8)) == line * 30


def test_another_encoding_can_be_named(tmp_path):
    story = "Все счастливые семьи похожи друг на друга. " * 20
    (path := tmp_path / "a.txt").write_text(story, "cp1251")
    with pytest.raises(ValueError, match="encoding="):
        text(path)
    assert whole(text(path, encoding="cp1251")) == story


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "has 0 characters"),
        (b"short", "smaller context"),
        (b"{\\rtf1" + b" word" * 99, "rich text"),
        (b"PK\x03\x04" + b"x" * 200, "Word"),
        (bytes(range(256)), "not text"),
        (b"x" * 2000, "limit"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_file_that_will_not_do_is_named(content, message, tmp_path, monkeypatch):
    monkeypatch.setattr(texts, "MAX_BYTES", 1000)
    (path := tmp_path / "a.txt").write_bytes(content)
    with pytest.raises(ValueError, match=message):
        text(path)


def test_other_slips():
    with pytest.raises(FileNotFoundError, match="path of a text file"):
        text(STORY * 20)
    with pytest.raises(TypeError, match="context="):
        text(32)
    with pytest.raises(ValueError, match="'z' has no token"):
        al.datasets.CharacterTokenizer("abc").encode("abz")
