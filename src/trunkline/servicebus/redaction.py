"""Keeping secrets out of logs and errors.

Our own code prints none on purpose. But a library's error may quote one, and so does any error
that quotes an argument, if a connection string or a URL was typed in the wrong place.
"""

import re

_SECRET = re.compile(
    r"""
    ( (?:AccessKey|AccountKey) \s{0,9}=\s{0,9} ) [^;\s]+       # in a connection string
    | ( password \s{0,9}=\s{0,9} ) (?: \\?'[^']*' | \S+ )      # in PostgreSQL's
    | ( \bsig (?:=|%3D) | Bearer\  ) [^;&\s"'\\]+              # in a token
    | ( :/{1,2} [^:/\s]{0,99} : ) \S{1,999} (?=@)              # in a URL, or a path made of one
    """,
    re.IGNORECASE | re.VERBOSE,
)


def without_secrets(text: str) -> str:
    return _SECRET.sub(r"\1\2\3\4***", text)
