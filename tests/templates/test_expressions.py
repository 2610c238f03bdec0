"""`test_bicep` compares the functions with Microsoft's own. These need no compiler."""

import json
import random
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.manual import Page
from tests.templates.support import evaluate
from trunkline.servicebus.errors import BusError
from trunkline.templates import functions, values
from trunkline.templates.syntax import parse_json


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        (" CONCAT( 'it''s' ,\n -1 ) ", "it's-1"),
        ("createObject('Ab', createArray(1, 2)).aB[1]", 2),
        ("if(true(), 1, unknown())", 1),
        ("and(false(), unknown())", False),
        ("or(false(), false(), true())", True),
        ("createObject('a', 1, 'b', listKeys('x', 'y')).a", 1),
        ("equals(1, true())", False),
        ("tryGet(json('{\"a\": {\"b\": 1}}'), 'a', 'b')", 1),
        ("tryGet(null(), 'a', 'b')", None),
        ("indexFromEnd(range(1, 3), 1)", 3),
        ("tryIndexFromEnd(range(1, 3), 4)", None),
        ("format('{0:D3}|{1,3}|{{}}', 7, 'a')", "007|  a|{}"),
        ("uniqueString('hello', 'world')", "a7wkljktk6wne"),
        ("utcNow()", "20000101T000000Z"),
        (
            "resourceId('s', 'g', 'A.B/c/d/', 'x', 'y')",
            "/subscriptions/s/resourceGroups/g/providers/A.B/c/x/d/y",
        ),
    ],
)
def test_values(expression, value):
    assert repr(evaluate(expression)) == repr(value)


def test_strings_that_are_not_expressions():
    variables = {"v": ["[[a]", "[a] b", "[[a] b", {"[concat('k')]": 1}]}
    assert evaluate("variables('V')", variables=variables) == ["[a]", "[a] b", "[[a] b", {"k": 1}]


@pytest.mark.parametrize(
    ("expression", "complaint"),
    [
        ("concat('a', pickZones())", "outputs.x: the function 'pickZones' is not known"),
        ("variables('bad')", r"variables.bad.a\[0\]: the function 'nope' is not known"),
        ("variables('ring')", "depends on itself"),
        ("variables('none')", "outputs.x: .*has no variable 'none'"),
        ("concat('a'", "not valid at character 12"),
        ("toLower(1)", r"toLower\(\): expected a string, not an integer"),
        ("toLower()", "it takes 1 arguments, not 0"),
        ("copyIndex()", "not in a loop"),
        ("range(0, 2)[2]", "has no index 2"),
        ("range(0, 2)[-1]", "has no index -1"),
        ("resourceGroup().owner", "no property 'owner'"),
        ("div(1, 0)", "cannot work with these values"),
        ("reference('elsewhere')", "only Azure knows"),
        ("string(createArray(listKeys('x', 'y')))", "only Azure can answer"),
    ],
)
def test_a_mistake_names_its_cause_and_place(expression, complaint):
    variables = {"bad": {"a": ["[nope()]"]}, "ring": "[variables('ring')]"}
    with pytest.raises(BusError, match=complaint):
        evaluate(expression, variables=variables)


def test_no_error_shows_a_secure_value():
    parameters = {"s": {"type": "securestring", "defaultValue": "hunter2"}}
    for form in "int({})", "json({})", "bool({})", "add({}, 1)", "resourceGroup()[{}]":
        with pytest.raises(BusError) as error:
            evaluate(form.format("parameters('s')"), parameters=parameters)
        assert "hunter2" not in str(error.value)


def doubled(function, first):
    return {f"v{n}": function.format(f"variables('v{n - 1}')") for n in range(1, 41)} | {
        "v0": first
    }


@pytest.mark.parametrize(
    ("expression", "variables", "limit"),
    [
        ("variables('v40')", doubled("[concat({0}, {0})]", "a"), "characters"),
        ("variables('v40')", doubled("[concat({0}, {0})]", [1]), "steps"),
        ("variables('v40')", doubled("[createArray({0}, {0})]", 1), "steps"),
        ("variables('v40')", doubled("[replace({0}, 'a', {0})]", "aa"), "characters"),
        ("variables('v40')", doubled("[createObject('a', {0}, 'b', {0})]", 1), "steps"),
        (
            "union(variables('v40'), variables('v40'))",
            doubled("[createObject('a', {0}, 'b', {0})]", 1),
            "steps",
        ),
        ("map(range(0, 9999), lambda('i', map(range(0, 9999), lambda('j', 1))))", {}, "steps"),
        (
            "reduce(range(0, 999), 0, lambda('a', 'b', createArray(lambdaVariables('a'))))",
            {},
            "deep",
        ),
        ("padLeft('', 999999999999)", {}, "characters"),
        ("range(0, 999999999999)", {}, "range"),
        ("not(" * 1000 + "true()" + ")" * 1000, {}, "deep"),
        ("'" + "a" * 25_000 + "'", {}, "24,576"),
        ("my.self()", {}, "deep"),
        ("variables('v')", {"copy": [{"name": "v", "count": 801, "input": 1}]}, "800 copies"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_limits(expression, variables, limit, monkeypatch):
    monkeypatch.setattr(values, "WORK_MAX", 50_000 if limit == "steps" else values.WORK_MAX)
    own = [{"namespace": "my", "members": {"self": {"output": {"value": "[my.self()]"}}}}]
    with pytest.raises(BusError, match=limit):
        evaluate(expression, variables=variables, functions=own)


def test_any_call_gives_a_value_or_a_clear_error():
    draw = random.Random(1)
    names = [*sorted(functions.NAMES), "if", "and", "coalesce", "copyIndex", "resourceId", "utcNow"]
    names += ["reference", "references", "resourceInfo", "listKeys", "parameters", "environment"]
    leaves = [
        "0",
        "1",
        "-2",
        "''",
        "'a/b'",
        "'{0}'",
        "'\ud800'",
        "null()",
        "true()",
        "float('1.5')",
    ]
    leaves += ["range(0, 2)", "createArray('a', no())", "createObject('a', 1)", "lambda('x', 1)"]
    for name in names:
        for _ in range(40):
            arguments = ", ".join(draw.choices(leaves, k=draw.choice([0, 1, 1, 2, 2, 2, 3])))
            try:
                json.dumps(evaluate(f"{name}({arguments})"))
            except BusError as error:
                assert "outputs.x" in str(error)


json_values = st.recursive(
    st.none() | st.integers() | st.text('/*",]}\\ \n', max_size=6),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text('/*"', max_size=3), inner),
    max_leaves=6,
)


@given(json_values)
def test_comments_and_last_commas_change_nothing(value):
    text = json.dumps([value], indent=1).replace("\n", ' // "a\n/* ], */')
    assert parse_json(text[:-1] + ", /**/ ]") == [value]


def test_the_manual_lists_the_functions_that_there_are():
    section = Page("docs/reference/templates.md").prose.partition("## Functions")[2]
    table = "".join(line for line in section.partition("## Bicep")[0].splitlines() if "| " in line)
    listed = {name.lower() for name in re.findall(r"`(\w+)`", table)} - {"name"}
    assert listed >= functions.NAMES
    for name in listed:
        with pytest.raises(BusError) as error:
            evaluate(f"concat({name}(), fail('enough'))")
        assert "is not known" not in str(error.value)
