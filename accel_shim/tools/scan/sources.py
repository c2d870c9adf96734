"""A file's text, however it was saved, and its syntax tree, within limits."""

from __future__ import annotations

import ast
import codecs
import io
import re
import symtable
import sys
import tokenize
import warnings
from contextlib import suppress
from itertools import islice
from pathlib import Path

MIB = 1 << 20
MOST_CODE = 2 * MIB
MOST_NOTEBOOK = 64 * MIB  # most of which is pictures
MOST_DEPTH = 500
MOST_TOKENS = 120_000  # Python's parser takes about 500 bytes for each
TOO_DEEP = (
    "too long, or nested too deeply "
    f"(the limits are {MOST_TOKENS:,} tokens, 200 brackets and {MOST_DEPTH} levels of syntax)"
)
# A plain string or a comment counts as one. This errs on the high side, and is far quicker than tokenize.
_TOKEN = re.compile(r'''#.*|(?<![fFtT])(?:"""[^"{]*"""|"[^"\\\n{]*"|'[^'\\\n{]*')|\\\w+|\w+|\S|\n''')

_BY_MARK = {
    codecs.BOM_UTF32_LE: "utf-32",  # before UTF-16, whose mark it begins with
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}


class Unreadable(Exception):
    """The message says why."""


def read(path: Path, limit: int = MOST_CODE) -> str:
    try:
        if path.exists() and not path.is_file():  # a pipe would keep us waiting
            raise Unreadable("not a regular file")
        if path.stat().st_size > limit:
            raise Unreadable(f"larger than the limit of {limit // MIB} MiB")
        data = path.read_bytes()
    except OSError as error:
        raise Unreadable(error.strerror) from None
    text = _decode(data)
    if "\0" in text:
        raise Unreadable("not text: it holds null bytes (if it is UTF-16, save it as UTF-8)")
    return with_plain_newlines(text)


def with_plain_newlines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _decode(data: bytes) -> str:
    encoding = next((name for mark, name in _BY_MARK.items() if data.startswith(mark)), None)
    with suppress(SyntaxError, LookupError, UnicodeError):
        return data.decode(encoding or tokenize.detect_encoding(io.BytesIO(data).readline)[0])
    return data.decode(encoding or "utf-8", "replace")  # what we look for is ASCII


def parse(code: str) -> ast.Module:
    if len(code) > MOST_TOKENS and next(islice(_TOKEN.finditer(code), MOST_TOKENS, None), None):
        raise Unreadable(TOO_DEEP)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of invalid escapes, which are not our business
            if sys.version_info < (3, 11) and len(code) > 10_000:
                symtable.symtable(code, "<scan>", "exec")  # raises for a depth at which this Python's ast crashes
            return ast.parse(code)
    except (RecursionError, MemoryError):
        raise Unreadable(TOO_DEEP) from None
    except SyntaxError as error:
        raise Unreadable(TOO_DEEP if "too many" in error.msg else f"line {error.lineno}: {error.msg}") from None
    except ValueError as error:
        raise Unreadable(str(error)) from None
