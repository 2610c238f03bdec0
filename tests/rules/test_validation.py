import subprocess
import sys

import pytest

from tests.rules.support import facts, truth
from trunkline.rules.router import validate
from trunkline.servicebus.errors import BusError, Fault
from trunkline.servicebus.rule_descriptions import (
    BooleanFilter,
    CorrelationFilter,
    Rule,
    SqlAction,
    SqlFilter,
)

SYNTAX = "There was an error parsing the SQL expression."


def refused(wanted, action=None):
    with pytest.raises(BusError) as caught:
        validate(Rule("r", wanted, action))
    assert caught.value.fault is Fault.ARGUMENT
    return caught.value.description


@pytest.mark.parametrize(
    "expression",
    [
        *["", " \n", "flag", "TRUE", "NOT flag", "(flag)", "a = 1 AND b", "(a = 1) = TRUE"],
        *["1 IS NULL", "a + 1 IS NULL", "(a) IS NULL", "newid() IS NULL", "a IS 1", "EXISTS(1)"],
        *["a IN ()", "a IN (1,)", "a NOT 'x'", "a == 1", "a = 1 = 1", "a = 1;", "(a = 1", "a = 'x"],
        *["a = .5", "a = 1.", "a = 1e", "a = 0x10", "a = 9223372036854775808", "a = 1 /* c */"],
        *["in = 1", "null.a = 1", "1a = 1", "$a = 1", "[a = 1", "a.b = 1", "user.a.b = 1"],
        *["a LIKE 1", "a LIKE TRUE", "a LIKE 'x' ESCAPE 1", "SET a = 1", "__import__('os').x = 1"],
    ],
)
def test_filter_with_bad_syntax(expression):
    assert refused(SqlFilter(expression)).startswith(SYNTAX)


@pytest.mark.parametrize(
    "expression",
    [
        *["", ";", "; SET a = 1", "SET a = 1;; SET b = 2", "SET a", "SET a =", "a = 1", "REMOVE"],
        *["SET a = b = 1", "SET a = (b > 1)", "SET a = b IN (1)", "SET x.a = 1", "SET 1 = 1"],
    ],
)
def test_action_with_bad_syntax(expression):
    assert refused(BooleanFilter(True), SqlAction(expression)).startswith(SYNTAX)


@pytest.mark.parametrize(
    ("expression", "line", "column", "token", "details"),
    [
        ("a = 1 b", 1, 6, "b", "syntax error, unexpected IDENTIFIER"),
        ("a = 1 AND\n in = 2", 2, 1, "in", "syntax error, unexpected IN"),
        ("a IN ()", 1, 6, ")", "syntax error, unexpected ')'"),
        ("flag", 2, 0, "", "syntax error, unexpected EOF"),
        ("#", 1, 0, "#", "Unrecognized character. '#'"),
        ("a = 'x", 1, 4, "'", "The string (x) was not terminated properly."),
        ("a.b = 1", 1, 2, "b", "The specified scope (a) is not supported."),
    ],
)
def test_syntax_error_says_where(expression, line, column, token, details):
    assert refused(SqlFilter(expression)) == (
        f"{SYNTAX} [Token line={line}, column={column}, Token in error= {token}, "
        f"Additional details= {details}]"
    )


@pytest.mark.parametrize(
    ("wanted", "text"),
    [
        (SqlFilter("upper(a) = 'A'"), "function name (upper) is unknown"),
        (SqlFilter("newid(1) = a"), "expects 0 argument(s), but 1"),
        (SqlFilter("property() = a"), "expects 1 argument(s), but 0"),
        (SqlFilter("sys.Subject = 'a'"), "property Subject does not exist"),
        (SqlFilter("EXISTS(sys.Nope)"), "property Nope does not exist"),
        (SqlFilter("a = @p"), "(@p) used in the expression specified in SqlExpression is missing"),
        (SqlFilter("a = @p", {"p": 1}), "is missing from the Parameters property"),
        (SqlFilter("1=1", {"@Spare": 1}), "(@Spare) in Parameters property was not used"),
        (SqlFilter("a = @p", {"@p": 1, "@P": 2}), "differ only in case"),
        (SqlFilter("a = @p", {"@p": [1]}), "'@p' has a type that rules do not support"),
        (SqlFilter("a = @p", {"@p": 2**63}), "'@p' is out of range"),
        (SqlFilter("a = 1".ljust(1025)), "has 1025 characters. The most allowed is 1024"),
        (SqlFilter("-" * 1000 + "1 = 1"), "nests more than 128"),
        (SqlFilter("NOT " * 129 + "a = 1"), "nests more than 128"),
        (SqlFilter("p(" * 300 + "a" + ")" * 300 + "=1"), "nests more than 128"),
        (CorrelationFilter(), "At least one"),
        (CorrelationFilter(properties={"a": {}}), "'a' has a type that rules do not support"),
    ],
)
def test_invalid_filter(wanted, text):
    assert text in refused(wanted)


@pytest.mark.parametrize(
    ("action", "text"),
    [
        *[
            (SqlAction(f"SET sys.{name} = 1"), f"({name}) does not exist or it is not a settable")
            for name in ["SequenceNumber", "DeliveryCount", "EnqueuedTimeUtc", "Size", "Subject"]
        ],
        (SqlAction("SET a = @p"), "is missing"),
        (SqlAction("SET a = 1", {"@p": 1}), "was not used"),
        (SqlAction("SET a = 1;" * 33), "more than 32 statements"),
        (SqlAction("SET a = 1".ljust(1025)), "The most allowed is 1024"),
    ],
)
def test_invalid_action(action, text):
    assert text in refused(BooleanFilter(True), action)


@pytest.mark.parametrize(
    "expression",
    [
        "(" * 500 + "a = 1" + ")" * 500,
        "a" + "+0" * 500 + " = 1",
        "a=0 OR " * 140 + "a=1",
        "NOT " * 126 + "a = 1",
        "(" * 110 + "a=1" + " OR a=2)" * 110,
        "a = 1".ljust(1024),
    ],
    ids=["brackets", "sum", "or", "not", "left-nested", "longest"],
)
def test_long_filter_within_the_limits_works(expression):
    assert truth(expression, facts({"a": 1})) is True


def test_parser_is_not_loaded_until_a_sql_rule_needs_it():
    program = """
import sys
from trunkline.rules.router import Router, validate
from trunkline.servicebus.rule_descriptions import *
for wanted in BooleanFilter(True), SqlFilter("1=1"), CorrelationFilter(label="a"):
    validate(Rule("r", wanted))
assert "lark" not in sys.modules
validate(Rule("r", SqlFilter("a = 1")))
assert "lark" in sys.modules
"""
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
