"""Expressions give what real Jinja gives, except for the manual's table of differences."""

# ruff: noqa: E501
import json
import random
import re
from collections.abc import Iterator
from pathlib import Path

import jinja2
import pytest
from jinja2.defaults import DEFAULT_FILTERS, DEFAULT_TESTS

from gateway.expressions import Expression, ExpressionError, Invalid, Template
from gateway.expressions.comparing import TESTS
from gateway.expressions.filters import FILTERS
from gateway.model import jsontext

JINJA = jinja2.Environment()
PAGE = (Path(__file__).parents[2] / "docs/expressions.md").read_text("utf-8")
TABLE = PAGE.partition("## Differences from Jinja")[2].partition("\n## ")[0]
DIFFERENCES = [
    [cell.strip("`").replace("\\|", "|") for cell in row[2:].split(" | ")[:3]]
    for row in TABLE.splitlines()
    if row.startswith("| `")
]

# For each kind of value, the ways to make one. <kind> is an operand. The first two ways have none.
GRAMMAR = {
    "int": """n ; -3 ; m ; 0 ; rows[0].n ; <int> + <int> ; <int> - <int> ; <int> * <int> ; <int> // 4 ; <int> % -3
        ; <int> ** 2 ; -<int> ; <int> | abs ; <int> | string | int ; (<int> / 4) | int ; <int> | round(1)
        ; (<int> / 4) | round(0, 'floor') | int ; <int> | float | int ; <text> | length ; <ints> | count
        ; <ints> | sum ; <ints> | min | default(0) ; <ints> | max | d(0) ; <ints> | last | default(<int>)
        ; <rows> | sum(attribute='n', start=2) ; <int> or <int> ; <int> and <int> ; map.get(<text>, 7)
        ; <int> if <bool> else <int> ; <int> | default(5, true)""",
    "text": """s ; 'Ab c' ; t ; '' ; <text> ~ <text> ; 'n' ~ <int> ; <text> + <text> ; 'ab' * m ; <text> | upper
        ; <text> | lower ; <text> | title ; <text> | capitalize ; <text> | trim ; <text> | trim('a ')
        ; <text> | replace('a', 'xy') ; <text> | replace('', '-', 2) ; <text> | reverse ; <text>[1:-1]
        ; <text>[::2] ; <text>.lstrip() ; <text>.rstrip('b') ; <text>.upper() ; <texts> | join(', ')
        ; '/'.join(<texts>) ; <texts> | first | default('-') ; <texts> | max | default('-') ; <text> or <text>
        ; <texts> | min(case_sensitive=true) | default('-') ; <rows> | join('-', attribute='k')
        ; '%5s|%-4d|%+04d|%x|%.2f' | format(<text>, <int>, <int>, <int>, m) ; '%.2s%%%.3d' % (<text>, <int>)
        ; <text> | escape ; <text> | e ; 'q' ~ <text> | replace('/', '') | urlencode ; <text> | truncate(9999)
        ; {'a': <int>, 'é&': m} | urlencode ; 'n' ~ <int> | tojson ; 'n' ~ (<int> | string).zfill(4)""",
    "bool": """flag ; true ; not <bool> ; not <text> ; not <ints> ; <bool> and <bool> ; <bool> or <bool>
        ; <int> < <int> <= <int> ; <int> >= <int> ; <text> > <text> ; <any> == <any> ; <any> != <any>
        ; <text> in <text> ; <int> not in <ints> ; <text> in map ; <text>.startswith(('a', 'B'))
        ; <text>.endswith(<text>) ; <int> is even ; <int> is odd ; <int> is divisibleby(3) ; <any> is string
        ; <any> is mapping ; <any> is none ; <any> is boolean ; <any> is integer ; <any> is iterable
        ; <any> is true ; <any> is false ; <text> is number ; <text> is float ; <ints> is sequence
        ; map[<text>] is defined ; nope is undefined ; <int> is in(<ints>) ; <int> is eq(<int>)""",
    "ints": """ints ; [] ; [<int>, <int>] ; range(m) | list ; <ints> + <ints> ; <ints>[1:] ; <ints> | sort
        ; <ints> | sort(true) ; <ints> | unique | list ; <ints> | reverse | list ; <ints> | select | list
        ; <ints> | reject('odd') | list ; <ints> | select(<comparison>, <int>) | list ; map.values() | list
        ; <ints> | map('abs') | list ; <rows> | map(attribute='n') | list ; <ints> or <ints>
        ; <rows> | map(attribute='x.y', default=1) | list ; <rows> | groupby('n') | map(attribute='0') | list
        ; <rows> | groupby('n') | map('first') | list""",
    "texts": """texts ; ['b', 'A'] ; <text>.split() ; <text>.split('a', 1) ; <texts> | sort ; map.keys() | list
        ; <texts> | sort(case_sensitive=true) ; <texts> | unique(case_sensitive=false) | list
        ; <texts> | unique(case_sensitive=true) | list ; <texts> | map('replace', 'a', 'b') | list
        ; <rows> | groupby('k', case_sensitive=false) | map(attribute='grouper') | list""",
    "rows": """rows ; rows[::-1] ; <rows> | sort(attribute='k') ; <rows> | sort(attribute='n,k', reverse=true)
        ; <rows> | selectattr('n') | list ; <rows> | rejectattr('n', <comparison>, <int>) | list
        ; <rows> | unique(attribute='n') | list ; (rows | groupby('n'))[0].list ; [rows | max(attribute='n')]""",
    "any": """none ; map ; <int> ; <text> ; <bool> ; <ints> ; <texts> ; <rows> ; {'a': <any>}
        ; <ints> | batch(2) | list ; <ints> | batch(3, 0) | list ; map | dictsort | map('list') | list
        ; map | items | map('list') | list""",
    "comparison": "'>' ; '<' ; '>=' ; '<=' ; '==' ; '!=' ; 'ne' ; 'lt' ; 'le' ; 'gt' ; 'ge' ; 'equalto' ; 'lessthan' ; 'greaterthan'",
    "template": """a ; b ; {{ <text> }} {{- <int> }} ; {% if <bool> %}<template>{% elif <int> %}b{% else %}<template>{% endif %}
        ; {% for x in <ints> if x != m %}{{ loop.index }}{{ loop.index0 }}{{ ',' if not loop.last }}{% else %}-{% endfor %}
        ; {% for x in <texts> %}{{ loop.revindex }}{{ loop.revindex0 }}{{ loop.length }}{{ loop.depth }}<template>{% endfor %}
        ; {% for x in <ints> %}{{ loop.previtem | default('^') }}{{ loop.nextitem if not loop.last }}{% endfor %}
        ; {% for n, group in <rows> | groupby('n') %}{{ n }}:{{ group | length }}{{ '!' if loop.first }}{% endfor %}
        ; {% for k, v in map.items() %}{% set w = v + <int> %}{{ k }}={{ w }}{# c #} {% endfor %}""",
}  # fmt: skip
WAYS = {kind: [way.strip() for way in ways.split(";")] for kind, ways in GRAMMAR.items()}


def generate(rng, kind, depth):
    def operand(match):
        inner = generate(rng, match[1], depth - 1)
        return inner if match[1] in ("comparison", "template") else f"({inner})"

    ways = WAYS[kind] if depth > 0 or kind == "comparison" else WAYS[kind][:2]
    return re.sub(r"<(\w+)>", operand, rng.choice(ways))


def scope_of(rng):
    def word():
        return "".join(rng.choices("aAbBž -([<&/", k=rng.randrange(6)))

    def some(make):
        return [make() for _ in range(rng.randrange(1, 5))]

    return {
        "n": rng.randrange(-50, 50),
        "m": rng.randrange(4),
        "s": word(),
        "t": word(),
        "flag": rng.random() < 0.5,
        "ints": some(lambda: rng.randrange(-3, 6)),
        "texts": some(word),
        "rows": some(lambda: {"k": rng.choice("aAbB"), "n": rng.randrange(3)}),
        "map": dict(some(lambda: (word(), rng.randrange(9)))),
    }


def in_jinja(source, scope):
    value = JINJA.compile_expression(source)(scope)
    return json.dumps(list(value) if isinstance(value, Iterator) else value)


def here(source, scope):
    try:
        return json.dumps(json.loads(jsontext.dumps(Expression(source).evaluate(scope))))
    except Invalid:
        return "refused"
    except ExpressionError:
        return "fails"


@pytest.mark.parametrize("kind", ["int", "text", "bool", "ints", "texts", "rows", "any"])
def test_generated_expressions_give_jinjas_value(kind):
    rng = random.Random(kind)
    for _ in range(250):
        source, scope = generate(rng, kind, 3), scope_of(rng)
        assert here(source, scope) == in_jinja(source, scope), (source, scope)


def test_generated_templates_give_jinjas_text():
    rng = random.Random(1)
    for _ in range(150):
        source, scope = generate(rng, "template", 3), scope_of(rng)
        assert Template(source).renderer()(scope) == JINJA.from_string(source).render(scope), (source, scope)


def test_every_filter_and_test_that_jinja_has_too_is_generated():
    shared = (FILTERS.keys() & DEFAULT_FILTERS) | (TESTS.keys() & DEFAULT_TESTS)
    assert shared - set(re.findall(r"\w+|[<>=!]+", " ".join(GRAMMAR.values()))) == set()
    assert len(DIFFERENCES) > 20


@pytest.mark.parametrize(("source", "ours", "theirs"), DIFFERENCES)
def test_each_difference_is_as_the_manual_says(source, ours, theirs):
    assert here(source, {}) == (ours if ours in ("fails", "refused") else json.dumps(json.loads(ours)))
    assert in_jinja(source, {}) == json.dumps(json.loads(theirs)) != here(source, {})
