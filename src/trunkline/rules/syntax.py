"""The grammar of filters, actions and selectors, and Azure's way of reporting a syntax error.

Importing lark and building the tables takes longer than the rest of a server's start, so both wait
for the first SQL rule.
"""

from __future__ import annotations

from functools import cache, partial
from typing import TYPE_CHECKING, Any, Final

from trunkline.rules.errors import refusal
from trunkline.servicebus.errors import BusError

if TYPE_CHECKING:
    from lark import Lark, Token, Tree

TEXT_CHARS_MAX: Final = 1024

# Chains such as `a OR b OR c` are lists, so that only real nesting makes a tree deep.
_GRAMMAR: Final = r"""
?filter: any
?any: all (_OR all)*
?all: negation (_AND negation)*
?negation: _NOT negation -> negated
    | "(" any ")"
    | sum (EQUALS | COMPARISON) sum -> comparison
    | sum _IN "(" sums ")" -> member
    | sum _NOT _IN "(" sums ")" -> not_member
    | sum _LIKE sum (_ESCAPE sum)? -> like
    | sum _NOT _LIKE sum (_ESCAPE sum)? -> not_like
    | property _IS NULL -> null
    | property _IS _NOT NULL -> not_null
    | _EXISTS "(" property ")" -> exists

?sum: term (SIGN term)*
?term: unary (FACTOR unary)*
?unary: SIGN unary -> signed
    | (STRING | INTEGER | DOUBLE | TRUE | FALSE | NULL) -> constant
    | PARAMETER -> parameter
    | NAME "(" sums? ")" -> call
    | "(" sum ")"
    | property
sums: sum ("," sum)*
property: ((NAME | DELIMITED) ".")? (NAME | DELIMITED)

action: statement ((";" | ",")? statement)* ";"?
statement: _SET property EQUALS sum -> set
    | _REMOVE property -> remove

EQUALS: "="
COMPARISON: /<>|!=|<=?|>=?/
SIGN: /[-+]/
FACTOR: /[*\/%]/
NAME: /[^\W\d]\w*/
DELIMITED: /\[([^\]]|\]\])*\]|"([^"]|"")*"/
PARAMETER: /@\w+/
STRING: /'([^']|'')*'/
DOUBLE.2: /[0-9]+(\.[0-9]+([eE][-+]?[0-9]+)?|[eE][-+]?[0-9]+)/
INTEGER: /[0-9]+/

%declare _AND _OR _NOT _IN _LIKE _ESCAPE _IS _EXISTS _SET _REMOVE NULL TRUE FALSE
%ignore /\s+/
"""

# How JMS's dialect differs. It has Java's names and numbers, and a name may be a test by itself.
_SELECTOR_GRAMMAR: Final = r"""
?selector: any
%extend ?negation: sum -> truth
    | sum _BETWEEN sum _AND sum -> between
    | sum _NOT _BETWEEN sum _AND sum -> not_between
    | "(" any ")" (EQUALS | COMPARISON) (sum | "(" any ")") -> comparison
    | sum (EQUALS | COMPARISON) "(" any ")" -> comparison
%override ?unary: SIGN unary -> signed
    | (STRING | INTEGER | DOUBLE | TRUE | FALSE | NULL) -> constant
    | "(" sum ")"
    | property
%override property: NAME | DELIMITED

%override NAME: /([^\W\d]|\$)[\w$]*/
%override DELIMITED: /"([^"]|"")*"/
%override DOUBLE.2: /([0-9]+\.[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?[fFdD]?/
    | /[0-9]+([eE][-+]?[0-9]+[fFdD]?|[fFdD])/
%override INTEGER: /(0[xX][0-9a-fA-F]+|[0-9]+)[lL]?/
%declare _BETWEEN
"""

_KEYWORDS: Final = {
    terminal.lstrip("_").lower(): terminal
    for terminal in _GRAMMAR.partition("%declare")[2].splitlines()[0].split()
}
_SELECTOR_KEYWORDS: Final = {"between": "_BETWEEN"} | {
    word: terminal
    for word, terminal in _KEYWORDS.items()
    if word not in ("exists", "set", "remove")
}
_TOKEN_NAMES: Final = {"NAME": "IDENTIFIER", "DELIMITED": "DELIMITED_IDENTIFIER", "$END": "EOF"}


def parse(text: str, start: str) -> Tree[Any]:
    """`start` is "filter", "action" or "selector"."""
    from lark import UnexpectedCharacters, UnexpectedToken

    if len(text) > TEXT_CHARS_MAX:
        raise refusal(
            f"The SQL {start} has {len(text)} characters. The most allowed is {TEXT_CHARS_MAX}."
        )
    try:
        return _parser(start == "selector").parse(text, start)
    except UnexpectedCharacters as error:
        details = f"Unrecognized character. '{error.char}'"
        if error.char in "'\"[":
            what = "string" if error.char == "'" else "identifier"
            rest = text[(error.pos_in_stream or 0) + 1 :]
            details = f"The {what} ({rest}) was not terminated properly."
        raise _syntax_error(error.line, error.column - 1, error.char, details) from None
    except UnexpectedToken as error:
        token = error.token
        name = _TOKEN_NAMES.get(token.type, token.type.lstrip("_"))
        shown = f"'{token}'" if token and token[0] in "(),;.=<>!+-*/%" else name
        details = f"syntax error, unexpected {shown}"
        if token.type == "$END":
            # Azure places the end of the text at the start of a further line.
            raise _syntax_error(text.count("\n") + 2, 0, "", details) from None
        raise error_at(token, details) from None


def load_parser() -> None:
    """Ahead of need, for rules that are stored: routing must not depend on reading files."""
    _parser(False)


def error_at(token: Token, details: str) -> BusError:
    return _syntax_error(token.line or 1, (token.column or 1) - 1, str(token), details)


def unquoted(token: Token) -> str:
    """The text of a name or string, in which a doubled closing mark stands for one."""
    if token.type == "NAME":
        return str(token)
    closing = token[-1]
    return token[1:-1].replace(closing * 2, closing)


def _syntax_error(line: int, column: int, token: str, details: str) -> BusError:
    return refusal(
        "There was an error parsing the SQL expression. "
        f"[Token line={line}, column={column}, Token in error= {token}, "
        f"Additional details= {details}]"
    )


def _mark_keyword(keywords: dict[str, str], token: Token) -> Token:
    # Not left to a regular expression, which would take the Turkish dotless i for an I.
    token.type = keywords.get(token.lower(), token.type) if token.isascii() else token.type
    return token


@cache
def _parser(for_selectors: bool) -> Lark:
    from lark import Lark

    keywords = _SELECTOR_KEYWORDS if for_selectors else _KEYWORDS
    return Lark(
        _GRAMMAR + _SELECTOR_GRAMMAR if for_selectors else _GRAMMAR,
        parser="lalr",
        lexer="basic",
        start=["selector"] if for_selectors else ["filter", "action"],
        lexer_callbacks={"NAME": partial(_mark_keyword, keywords)},
    )
