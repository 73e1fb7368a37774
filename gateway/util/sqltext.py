"""An SQL statement with `:name` parameters, read far enough to tell them from casts and text."""

import re
from collections.abc import Iterator, Mapping

_TOKEN = re.compile(
    r"""
      (?P<comment> --[^\n\r]* )
    | (?P<block> /\* )
    | (?P<quoted> [eE]'(?:[^'\\]|\\.|'')*+' | '[^']*' | "[^"]*"
                | \$(?P<tag>(?:[^\W\d]\w*)?)\$.*?\$(?P=tag)\$ )
    | (?P<unclosed> ['"] | \$(?:[^\W\d]\w*)?\$ )
    | (?P<word> [^\W\d][\w$]* )
    | (?P<numbered> \$\d+ )
    | (?P<cast> :: )
    | (?P<colon> :[^\W\d]\w* )
    | (?P<space> \s+ )
    | (?P<other> . )
    """,
    re.VERBOSE | re.DOTALL,
)
_WRITES = frozenset({"insert", "update", "delete", "merge"})
_CONTROL = frozenset({"begin", "start", "commit", "end", "rollback", "abort", "prepare", "copy"})


def tokens(sql: str) -> Iterator[tuple[str, str]]:
    """The kind and the text of each. A comment becomes one space."""
    at = 0
    while match := _TOKEN.match(sql, at):
        at = match.end()
        if match["block"]:
            at = _comment_end(sql, at)
        if match["block"] or match["comment"]:
            yield "space", " "
        else:
            yield match.lastgroup or "", match[0]


def main_clause(sql: str) -> int:
    """Where the statement proper starts, after WITH and its queries. The SQL must have no comments."""
    at = depth = 0
    for _, token in tokens(sql):
        if not depth and token.lower() in (*_WRITES, "select", "values", "table"):
            return at
        depth += (token == "(") - (token == ")")
        at += len(token)
    return 0


def _comment_end(sql: str, at: int) -> int:
    depth = 1  # comments nest
    for mark in re.finditer(r"/\*|\*/", sql[at:]):
        depth += 1 if mark[0] == "/*" else -1
        if not depth:
            return at + mark.end()
    raise ValueError("a comment is not closed")


class Statement:
    """`text` is as it was written; `names` are the parameters, in the order of their numbers.

    Raises ValueError for text that is not one statement.
    """

    def __init__(self, text: str) -> None:
        self.text = text
        self._pieces: list[tuple[bool, str]] = []  # whether it is a parameter, and its name or its text
        words, brackets, previous, ended = [], 0, "", False
        for kind, token in tokens(text):
            if kind == "unclosed":
                raise ValueError("a quote is not closed")
            if kind == "numbered":
                raise ValueError(f"parameters are written `:name`, not `{token}`")
            if token == ";":
                ended = True
                continue
            if ended and kind != "space":
                raise ValueError("it holds more than one statement; join them with WITH, or call a function")
            brackets += (token == "[") - (token == "]")
            # In `tags[low:high]` the colon makes a slice.
            is_slice = brackets > 0 and (previous[-1:].isalnum() or previous in (")", "]", "_"))
            is_parameter = kind == "colon" and not is_slice
            self._pieces.append((is_parameter, token[1:] if is_parameter else token))
            if kind == "word":
                words.append(token.lower())
            previous = token
        if not words:
            raise ValueError("it is empty")
        if words[0] in _CONTROL:
            raise ValueError(f"{words[0].upper()} cannot be used here: the gateway runs the transaction")
        self.names = tuple(dict.fromkeys(piece for is_parameter, piece in self._pieces if is_parameter))
        self.verb = words[0]
        self.returning = "returning" in words
        self.only_reads = self.verb in ("select", "with", "values", "table") and _WRITES.isdisjoint(words)

    def numbered(self, types: Mapping[str, str] | None = None) -> str:
        """With `$1`, `$2`... Given each parameter's type, they are bound as text and cast to it."""
        marks = {name: f"${number}" for number, name in enumerate(self.names, 1)}
        if types:
            marks = {name: f"({mark}::text::{types[name]})" for name, mark in marks.items()}
        return self.filled(marks)

    def filled(self, marks: Mapping[str, str]) -> str:
        """With that SQL in each parameter's place."""
        return "".join(f" {marks[piece]}" if is_parameter else piece for is_parameter, piece in self._pieces)
