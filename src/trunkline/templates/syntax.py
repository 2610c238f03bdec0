"""The grammar of expressions, and JSON as Resource Manager reads it."""

import json
import re
from functools import cache
from typing import Any, NamedTuple

from lark import Lark, Token, Transformer, UnexpectedInput, v_args

from trunkline.templates.values import EXPRESSION_CHARS_MAX, LimitError
from trunkline.topology.declarations import mistake
from trunkline.topology.leniency import JsonObject

_GRAMMAR = r"""
?expression: STRING -> string
    | INTEGER -> integer
    | access
?access: NAME "(" arguments ")" -> call
    | NAME "." NAME "(" arguments ")" -> own_call
    | access "." NAME -> member
    | access "[" expression "]" -> index
arguments: (expression ("," expression)*)?

NAME: /[^\W\d][\w$]*|\$[\w$]*/
STRING: /'[^']*(?:''[^']*)*'/
INTEGER: /-?[0-9]{1,19}/
%ignore /\s+/
"""
# Each alternative also matches to the end of the text, so nothing is ever scanned twice.
_STRING = r'("(?:[^"\\]++|\\.)*+"?)'
_COMMENTS = re.compile(_STRING + r"|//[^\r\n]*+|/\*.*?(?:\*/|\Z)", re.DOTALL)
_LAST_COMMAS = re.compile(_STRING + r"|,(?=\s*+[\]}])", re.DOTALL)


class Call(NamedTuple):
    name: str  # as written; a template's own function has its namespace and a dot
    arguments: tuple["Node", ...]


class Access(NamedTuple):
    container: "Node"
    key: "Node"


Node = Call | Access | str | int


@v_args(inline=True)
class _Nodes(Transformer[Token, Node]):
    def string(self, token: Token) -> str:
        return token[1:-1].replace("''", "'")

    def integer(self, token: Token) -> int:
        return int(token)

    def arguments(self, *nodes: Node) -> tuple[Node, ...]:
        return nodes

    def call(self, name: Token, arguments: tuple[Node, ...]) -> Call:
        return Call(str(name), arguments)

    def own_call(self, namespace: Token, name: Token, arguments: tuple[Node, ...]) -> Call:
        return Call(f"{namespace}.{name}", arguments)

    def member(self, container: Node, name: Token) -> Access:
        return Access(container, str(name))

    def index(self, container: Node, key: Node) -> Access:
        return Access(container, key)


def is_expression(value: object) -> bool:
    return isinstance(value, str) and _is_bracketed(value) and not value.startswith("[[")


def literal(text: str) -> str:
    """A doubled bracket keeps a string from being an expression."""
    return text[1:] if _is_bracketed(text) else text


def parse(text: str) -> Node:
    """`text` has its brackets."""
    if len(text) > EXPRESSION_CHARS_MAX:
        raise LimitError(f"an expression has more than {EXPRESSION_CHARS_MAX:,} characters.")
    try:
        node: Any = _parser().parse(text[1:-1])
    except UnexpectedInput as error:
        at = len(text) - 1 if _is_at_end(error) else (error.pos_in_stream or 0) + 1
        near = text[max(at - 30, 0) : at + 20]
        raise mistake(
            f"the expression is not valid at character {at + 1}, near {near!r}."
        ) from None
    return node  # type: ignore[no-any-return]


def parse_json(text: str) -> Any:
    """With comments, trailing commas, and line breaks inside strings."""

    def blank(found: re.Match[str]) -> str:
        return found[1] or re.sub(r"[^\n]", " ", found[0])

    plain = _LAST_COMMAS.sub(blank, _COMMENTS.sub(blank, text))
    try:
        return json.loads(plain, strict=False, object_pairs_hook=JsonObject)
    except ValueError as error:
        raise mistake(f"this is not valid JSON: {error}.") from None
    except RecursionError:
        raise LimitError("the JSON is nested too deeply.") from None


def _is_bracketed(text: str) -> bool:
    return text.startswith("[") and text.endswith("]")


def _is_at_end(error: UnexpectedInput) -> bool:
    return getattr(getattr(error, "token", None), "type", None) == "$END"


@cache
def _parser() -> Lark:
    return Lark(_GRAMMAR, start="expression", parser="lalr", transformer=_Nodes())
