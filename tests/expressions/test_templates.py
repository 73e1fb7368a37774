"""Templates and mappings: types, tags, and values that must stay values."""

from decimal import Decimal
from urllib.parse import parse_qs, unquote
from xml.etree import ElementTree

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from yarl import URL

from gateway.expressions import (
    ExpressionError,
    Invalid,
    Mapping,
    MissingName,
    Place,
    Template,
    UrlTemplate,
    using_tables,
)

SCOPE = {"body": {"n": Decimal("1E+3"), "ok": True, "none": None, "lines": [{"q": 2}, {"q": 0}, {"q": 5}]}}
awkward = st.one_of(st.text(), st.text("./\\?#%&=@:;2eE <>\"']\r\n\t\0"))


@pytest.mark.parametrize(
    ("source", "value"),
    [
        ("{{ body.ok }}", True),
        ("{{ body.ok }}\n", True),
        ("{{ body.none }}", None),
        (5, 5),
        ("{{ body.n }} {{ body.ok }}", "1000 true"),
        ("a{{ 'b' if not body.ok }}", "a"),
        ("{% if body.none %}a{% elif body.ok %}b{% else %}c{% endif %}", "b"),
        (
            "{% for l in body.lines if l.q %}{{ loop.index }}={{ l.q }}"
            "{{ ',' if not loop.last }}{% endfor %}",
            "1=2,2=5",
        ),
        ("{% for l in [] %}a{% else %}none{% endfor %}", "none"),
        ("{% for k, v in {'a': 1}.items() %}{{ k }}{{ v }}{% endfor %}", "a1"),
        (
            "{% for q, ls in body.lines | groupby('q') %}{{ q }}:{{ ls | length }} {% endfor %}",
            "0:1 2:1 5:1 ",
        ),
        (
            "{% set n = body.n %}{% set n = n + 1 -%}  {{ n }}{# why #}{% raw %}{{ x }}{% endraw %}",
            "1001{{ x }}",
        ),
    ],
)
def test_values(source, value):
    assert Template(source).value(SCOPE) == value


def test_only_text_without_tags_is_constant():
    assert [Template(source).constant for source in ("a", "", "a{{ b }}", True)] == ["a", "", None, "true"]


@pytest.mark.parametrize("kind", ["text", "url", "xml", "header"])
def test_a_null_is_never_text(kind):
    with pytest.raises(MissingName, match=r"body\.none: null"):
        Template("{{ body.none }}").renderer(kind)(SCOPE)


def test_a_failure_in_a_file_names_its_line():
    template = Template(
        "<a>\n{% for l in body.lines %}\n<b>{{ l.sku }}</b>{% endfor %}</a>", Place("a.xml", 1)
    )
    with pytest.raises(MissingName, match=r"l\.sku is missing \(a\.xml:3\)"):
        template.renderer("xml")(SCOPE)
    assert set(map(str, template.paths)) == {"body.lines", "body.lines.*.sku"}


@pytest.mark.parametrize(
    "source",
    [
        "{{ a",
        "{% include 'x' %}",
        "{% macro m() %}{% endmacro %}",
        "{% if a %}{% set b = 1 %}{% endif %}",
        "{% for a in b %}{{ loop.count }}{% endfor %}",
        "{% for a, (b, c) in d %}{% endfor %}",
        "{% for a in b | tojson %}{% endfor %}",
        "{% set day = now() %}{{ day.year }}",
        "ids: {{ a | map(attribute='id') }}",
    ],
)
def test_refused_at_load(source):
    with pytest.raises(Invalid):
        Template(source)


TO_URL = UrlTemplate("https://erp.example/a/{{ v }}/b?q={{ v }}").renderer("url")


@given(awkward)
@example("..")
@example(".")
@example("%2e%2e")
def test_a_value_cannot_change_the_structure_of_a_url(value):
    if value in ("", ".", ".."):
        with pytest.raises(ExpressionError, match="would change the URL's path"):
            TO_URL({"v": value})
        return
    url = URL(TO_URL({"v": value}), encoded=True)
    assert (url.host, url.fragment) == ("erp.example", "")
    assert [unquote(part) for part in url.raw_path.split("/")] == ["", "a", value, "b"]
    assert parse_qs(url.raw_query_string) == {"q": [value]}


def test_dots_count_only_as_a_whole_segment():
    render = UrlTemplate("http://h/{{ a }}.{{ b }}?q={{ a }}\n").renderer("url")
    assert render({"a": "", "b": "json"}) == "http://h/.json?q="
    with pytest.raises(ExpressionError):
        render({"a": ".", "b": ""})


def test_what_the_author_wrote_in_a_url_is_encoded_once():
    template = UrlTemplate(
        "https://u:p@háček.example:8443/a b/%2F/{{ v | urlencode }}?{{ {'k': v} | urlencode }}"
    )
    assert (
        template.renderer("url")({"v": "é"})
        == "https://u:p@xn--hek-ela4t.example:8443/a%20b/%2F/%C3%A9?k=%C3%A9"
    )
    assert template.origin == "https://háček.example:8443"


@pytest.mark.parametrize(
    "source",
    [
        "{{ u }}",
        "https://{{ h }}/a",
        "https://erp{{ p }}",
        "https://h:{{ p }}/",
        "ftp://h/",
        "h/a",
        "http://h:x/",
    ],
)
def test_a_url_has_a_fixed_http_host(source):
    with pytest.raises(Invalid):
        UrlTemplate(source)


TO_XML = Template("<a b='{{ v }}' c=\"{{ v | e }}\">{{ v }}</a>").renderer("xml")
TO_HEADER = Template("Id {{ v }}").renderer("header")


@given(awkward)
def test_a_value_cannot_change_xml(value):
    if any((c < " " and c not in "\t\r\n") or c in "\ufffe\uffff" for c in value):
        with pytest.raises(ExpressionError, match="XML cannot hold"):
            TO_XML({"v": value})
    else:
        element = ElementTree.fromstring(TO_XML({"v": value}))
        assert (element.text or "", element.attrib, len(element)) == (value, {"b": value, "c": value}, 0)


@pytest.mark.parametrize("value", ["a\r\nX-Admin: 1", "a\n", "\0", "\udcff"])
def test_a_value_cannot_break_a_header(value):
    assert TO_HEADER({"v": "é 1"}) == "Id é 1"
    with pytest.raises(ExpressionError, match=r"^v: a line break"):
        TO_HEADER({"v": value})


def test_a_mapping_has_the_shape_of_its_yaml():
    mapping = Mapping(
        {
            "fixed": [1, None, "web", "{{ omit if body.ok else 1 }}"],
            "n{{ body.n }}": "{{ body.ok }}",
            "note": "{{ body.note | default(omit) }}",
            "lines": {
                "for_each": "body.lines",
                "as": "line",
                "when": "line.q > 0 or line.free",
                "value": {
                    "at": "{{ loop.index }}",
                    "each": {"for_each": "[1, 2]", "value": "{{ line.q * item }}"},
                },
            },
        }
    )
    assert mapping.build(SCOPE) == {
        "fixed": [1, None, "web"],
        "n1000": True,
        "lines": [{"at": 1, "each": [2, 4]}, {"at": 2, "each": [5, 10]}],
    }
    assert mapping.names == {"body"}


def test_a_mappings_loop_has_every_counter():
    value = ["{{ loop.revindex }}", "{{ loop.previtem | default(0) }}", "{{ loop.nextitem | default(0) }}"]
    assert Mapping({"for_each": "a or []", "value": value}).build({"a": [7, 8]}) == [[2, 0, 8], [1, 7, 0]]


@pytest.mark.parametrize("value", ["abc", {"a": 1}, 5])
def test_for_each_takes_only_a_list(value):
    with pytest.raises(ExpressionError, match="where a list is needed"):
        Mapping({"for_each": "body", "value": 1}).build({"body": value})


def test_changing_a_result_changes_no_later_one():
    with using_tables({"t": {"a": {"n": 1}}}):
        mapping = Mapping({"fixed": {"n": 1}, "found": "{{ 'a' | lookup(tables.t) }}"})
    for part in mapping.build({}).values():
        part["n"] = 2
    assert mapping.build({}) == {"fixed": {"n": 1}, "found": {"n": 1}}
