"""XML in, XSD, and XML out."""

import pytest
from lxml import etree

ECHO = {"transform": "{{ body }}"}
XS = '<xs:schema xmlns:xs="http://www.w3.org/2001/XMLSchema" {}>{}</xs:schema>'
SHOP = 'targetNamespace="urn:shop" xmlns="urn:shop" elementFormDefault="qualified"'
ORDER = """
<xs:include schemaLocation="{}"/>
<xs:element name="order"><xs:complexType>
  <xs:sequence><xs:element name="line" type="Line" maxOccurs="unbounded"/></xs:sequence>
  <xs:attribute name="id" type="xs:int" use="required"/>
</xs:complexType></xs:element>"""
LINE = """
<xs:complexType name="Line"><xs:sequence>
  <xs:element name="qty"><xs:simpleType><xs:restriction base="xs:int">
    <xs:minInclusive value="1"/></xs:restriction></xs:simpleType></xs:element>
  <xs:element name="tag" type="xs:string" minOccurs="0" maxOccurs="5"/>
</xs:sequence></xs:complexType>"""


@pytest.fixture
def xsd(offline_project):
    offline_project.schema("větší sada/common types/line.xsd", XS.format(SHOP, LINE))
    main = XS.format(SHOP, ORDER.format("common%20types/line.xsd"))
    return {"validate": offline_project.schema("větší sada/order.xsd", main)}


def order(*quantities, attributes='id="1"'):
    lines = "".join(f"<line><qty>{qty}</qty></line>" for qty in quantities)
    return f'<order xmlns="urn:shop" {attributes}>{lines}</order>'


async def test_elements_attributes_and_text_become_data(route):
    document = """<s:a xmlns:s="urn:s" xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance" id="7">
        <b>x<!-- c -->y &amp; <![CDATA[<z>]]></b><c unit="kg">2</c><d xsi:nil="true"/><e/></s:a>"""
    assert await route(ECHO, format="xml").json(document) == {
        "a": {"@id": "7", "b": "xy & <z>", "c": {"@unit": "kg", "#text": "2"}, "d": None, "e": ""}
    }


@pytest.mark.parametrize(
    ("encoding", "text"),
    [("windows-1251", "Привет"), ("Shift_JIS", "日本"), ("utf-16", "é"), ("utf-8-sig", "é")],
)
async def test_the_declared_encoding_is_followed(route, encoding, text):
    document = f'<?xml version="1.0" encoding="{encoding.removesuffix("-sig")}"?><a>{text}</a>'
    assert await route(ECHO, format="xml").json(document.encode(encoding)) == {"a": text}


async def test_no_entity_is_read_and_nothing_is_fetched(route, target, tmp_path):
    (tmp_path / "note").write_text("private")
    orders = route(ECHO, format="xml")
    laughs = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(10))
    for document in (
        f'<!DOCTYPE a [<!ENTITY e SYSTEM "{(tmp_path / "note").as_uri()}">]><a>&e;</a>',
        f'<!DOCTYPE a [<!ENTITY % e SYSTEM "{target.url}/e"> %e;]><a/>',
        f'<!DOCTYPE a [<!ENTITY e0 "ha">{laughs}]><a b="&e10;"/>',
        f'<!DOCTYPE a SYSTEM "{target.url}/a.dtd"><a>&e;</a>',
        '<!DOCTYPE a [<!ENTITY e "x">]><a b="&e;"/>',
        '<!DOCTYPE other [<!ENTITY e "x">]><a b="&e;"/>',
        '<!DOCTYPE s:a [<!ENTITY e "x">]><s:a xmlns:s="urn:s" b="&e;"/>',
        f'<!DOCTYPE a SYSTEM "{target.url}/a.dtd"><a b="&e;"/>',
    ):
        assert (await orders.failure(document)).category == "malformed"
    for dtd in (f"{target.url}/a.dtd", (tmp_path / "note").as_uri()):
        assert await orders.json(f'<!DOCTYPE a SYSTEM "{dtd}"><a>1</a>') == {"a": "1"}
    assert target.calls == []


@pytest.mark.parametrize("count", [0, 1, 3])
@pytest.mark.parametrize(
    ("mapping", "repeated"),
    [
        ({"for_each": "body.order.lines.line", "value": "{{ item.sku }}"}, []),
        ({"for_each": "body.order.lines.line", "value": "A"}, []),
        ("{{ body.order.lines.line | map(attribute='sku') | list }}", []),
        ("{{ (body.order.lines | values)[0] | map(attribute='sku') | list }}", ["lines.line"]),
    ],
)
async def test_a_repeated_element_is_a_list_however_many_there_are(route, count, mapping, repeated):
    document = f"<order><lines>\n{'<line><sku>A</sku></line>' * count}</lines></order>"
    assert (
        await route({"transform": mapping}, format="xml", repeated=repeated).json(document) == ["A"] * count
    )


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize(
    ("wrapper", "name"), [("lines", "line"), ("Entries", "Entry"), ("ArrayOfLine", "Line"), ("o", "row")]
)
async def test_a_list_that_is_passed_on_whole_keeps_its_shape(route, offline_project, count, wrapper, name):
    rows = {"properties": {"o": {"properties": {"row": {"type": "array"}}}}}
    orders = route({"validate": offline_project.schema("rows", rows)}, ECHO, format="xml")
    document = f"<{wrapper}><id>7</id>{f'<{name}>A</{name}>' * count}</{wrapper}>"
    assert await orders.json(document) == {wrapper: {"id": "7", name: ["A"] * count}}


async def test_a_list_is_told_however_its_path_is_written(route):
    mapping = ["{{ body.o['a-b'] | join }}", "{{ body.o.c[-1] }}", "{{ body.o.items.item | length }}"]
    document = "<o><a-b>x</a-b><c>last</c><items/></o>"
    assert await route({"transform": mapping}, format="xml").json(document) == ["x", "last", 0]
    to = {"for_each": "body.o['a-b']", "http": {"url": "http://erp.invalid", "idempotent": True}}
    assert await route(format="xml", to=to).json(document) == "x"


def lines(count):
    return f"<order><id>7</id>{'<line><sku>A</sku></line><tag>giftcard</tag>' * count}</order>"


@pytest.mark.parametrize("count", [1, 2])
async def test_a_key_in_the_plural_takes_a_list(route, count):
    orders = route(
        {"transform": {"lines": "{{ body.order.line }}", "ids": "{{ body.order.id }}"}}, format="xml"
    )
    assert await orders.json(lines(count)) == {"lines": [{"sku": "A"}] * count, "ids": "7"}


@pytest.mark.parametrize(
    ("step", "element"),
    [
        (ECHO, "line"),
        ({"transform": {"rows": "{{ body.order.line }}"}}, "line"),
        ({"transform": {"rows": "{{ body.order.line | tojson }}"}}, "line"),
        ({"filter": "body.order.line.sku | default('') == ''"}, "line"),
        ({"filter": "'gift' in body.order.tag"}, "tag"),
        ({"filter": "body.order.tag == 'giftcard'"}, "tag"),
        ({"filter": "body.order.tag | length > 2"}, "tag"),
        ({"filter": "body.order.tag[:1]"}, "tag"),
        ({"python": "hooks:count"}, "line"),
    ],
)
async def test_an_element_taken_for_a_single_one_never_turns_into_a_list(
    route, offline_project, step, element
):
    offline_project.write("hooks.py", "def count(message): return [len(message.body['order']['line'])]")
    failure = await route(step, format="xml").failure(lines(2))
    assert failure.category == "transform"
    assert f"add `repeated: [order.{element}]`" in failure.error
    fixed = route(step, format="xml", repeated=["order.line", "order.tag"])
    assert (await fixed.run(lines(2))).failure is None


async def test_an_unexpected_repeat_chooses_no_other_branch(route):
    http = {"url": "http://erp.invalid", "idempotent": True}
    orders = route(format="xml", to=[{"when": "body.order.line.sku == 'A'", "http": http}, {"http": http}])
    assert "`order.line` repeats" in (await orders.failure(lines(2))).error


async def test_an_unexpected_repeat_passes_where_its_shape_makes_no_difference(route, offline_project):
    offline_project.write("hooks.py", "def look(message): message.body['order']['id']")
    schema = offline_project.schema(
        "any", {"properties": {"order": {"additionalProperties": {"minItems": 2}}}}
    )
    untouched = route({"python": "hooks:look"}, {"validate": schema}, format="xml")
    assert await untouched.sent(lines(2)) == lines(2).encode()
    read = ["{{ body.order.id }}", "{{ body.order.get('tag') | list | length }}"]
    assert await route({"transform": read}, format="xml").json(lines(2)) == ["7", 2]
    to = {"http": {"url": "http://erp.invalid", "idempotent": True, "format": "xml"}}
    assert (await route(ECHO, format="xml", to=to).sent(lines(2))).count(b"<line><sku>A</sku></line>") == 2


@pytest.mark.parametrize(
    ("when", "codes"),
    [
        ("response.body.r.error.code == 'X'", ["200", "classify"]),
        ("'X' in response.body.r.error | map(attribute='code')", ["200", "200"]),
    ],
)
async def test_a_second_error_in_an_answer_does_not_pass_for_a_delivery(route, when, codes):
    answers = [{"body": f"<r>{'<error><code>X</code></error>' * count}</r>"} for count in (1, 2)]
    orders = route(classify=[{"when": when, "as": "permanent"}], responses=answers)
    assert [(await orders.failure({})).code for _ in answers] == codes


async def test_a_list_that_a_transform_made_marks_no_element(route):
    mapping = {"lines": {"for_each": "body.o.lines.line", "value": "{{ item }}"}}
    to = {"for_each": "body.lines", "http": {"url": "http://erp.invalid", "idempotent": True}}
    assert (
        await route({"transform": mapping}, format="xml", to=to).json("<o><lines><line>a</line></lines></o>")
        == "a"
    )


async def test_a_pydantic_model_says_which_elements_repeat(route, offline_project):
    offline_project.write(
        "models.py",
        """
        from pydantic import BaseModel

        class Order(BaseModel):
            line: list[dict]
            tag: list[str] | None

        class Document(BaseModel):
            order: Order
        """,
    )
    assert await route({"validate": "models:Document"}, ECHO, format="xml").json(lines(1)) == {
        "order": {"id": "7", "line": [{"sku": "A"}], "tag": ["giftcard"]}
    }


async def test_countless_attributes_are_refused(route):
    orders, attributes = route(format="xml"), [f'a{n}=""' for n in range(1001)]
    assert await orders.sent(f"<a><b {' '.join(attributes[1:])}/><b a=''/></a>")
    assert (await orders.failure(f"<a><b {' '.join(attributes)}/></a>")).code == "too_large"


async def test_one_element_can_be_counted_indexed_and_split(route):
    document = "<o><name>abc</name><line><a>1</a><b>2</b></line><tag>red</tag></o>"
    mapping = ["{{ body.o.line | length }}", "{{ body.o.name | length }}", "{{ body.o.tag[0] }}"]
    assert await route({"transform": mapping}, format="xml").json(document) == [1, 3, "red"]
    to = {"for_each": "body.o.line", "http": {"url": "http://erp.invalid", "idempotent": True}}
    assert await route(format="xml", to=to).json(document) == {"a": "1", "b": "2"}


async def test_an_xsd_says_which_elements_repeat(route, xsd):
    document = '<order xmlns="urn:shop" id="1"><line><qty>1</qty><tag>a</tag></line></order>'
    assert await route(xsd, ECHO, format="xml").json(document) == {
        "order": {"@id": "1", "line": [{"qty": "1", "tag": ["a"]}]}
    }


async def test_an_xsd_lists_paths_and_rules_but_no_value(route, xsd):
    orders = route(xsd, format="xml")
    failure = await orders.failure(order(1, "secret", 0, attributes=""))
    assert failure.fields == [
        ("body.order.@id", "required"),
        ("body.order.line.1.qty", "type"),
        ("body.order.line.2.qty", "minInclusive"),
    ]
    assert "secret" not in repr(failure)
    assert (await orders.failure(order())).fields == [("body.order.line", "required")]


async def test_a_large_document_is_judged_whole_and_its_errors_are_bounded(route, xsd):
    orders = route(xsd, format="xml")
    assert await orders.sent(order(*[1] * 2000))
    assert (await orders.failure(order(*[1] * 2000, 0))).fields == [
        ("body.order.line.2000.qty", "minInclusive")
    ]
    failure = await orders.failure(order(*[0] * 50_000))
    assert len(failure.fields) == 200
    assert failure.error.endswith("and more")


async def test_an_include_by_url_is_read_from_the_project_or_not_at_all(
    route, problems, offline_project, target
):
    step = {"validate": offline_project.schema("o.xsd", XS.format(SHOP, ORDER.format(f"{target.url}/l.xsd")))}
    (problem,) = problems(step, format="xml")
    assert "l.xsd" in problem.message
    offline_project.schema("l.xsd", XS.format(SHOP, LINE))
    assert await route(step, format="xml").sent(order(1))
    assert target.calls == []


def test_a_broken_or_misplaced_xsd_is_a_problem(problems, offline_project, xsd):
    step = {"validate": offline_project.schema("a.xsd", XS.format("", '\n<xs:element name="a" type="No"/>'))}
    assert [(p.file, p.line) for p in problems(step, format="xml")] == [("schemas/a.xsd", 2)]
    offline_project.schema("a.xsd", "<a>\n\n</b>")
    assert [(p.file, p.line) for p in problems(step, format="xml")] == [("schemas/a.xsd", 3)]
    assert "not XML" in problems(xsd)[0].message


@pytest.mark.parametrize("inline", [False, True])
async def test_a_value_cannot_change_a_templates_markup(route, offline_project, inline):
    text = '<a b="{{ body.x }}">{{ body.x }}</a>'
    offline_project.write("a.xml", b"\xef\xbb\xbf" + text.encode() + b"\r\n")
    value = "\"/><evil/>&'{{ 7 * 7 }}ž"
    orders = route({"transform": text} if inline else {"template": "a.xml"})
    root = etree.fromstring(await orders.sent({"x": value}))
    assert (root.get("b"), root.text, len(root)) == (value, value, 0)


async def test_a_template_is_text_or_checked_xml_and_fails_at_its_own_line(route, offline_project, xsd):
    offline_project.write("a.txt", "Dear\n{{ body.x }}")
    letter = route({"template": "a.txt"})
    assert await letter.sent({"x": "<&>"}) == b"Dear\n<&>"
    assert (await letter.failure({})).place == "a.txt:2"
    offline_project.write("o.xml", order("{{ body.qty }}"))
    checked = route({"template": "o.xml"}, xsd)
    assert await checked.sent({"qty": 2}) == order(2).encode()
    assert (await checked.failure({"qty": 0})).category == "validation"


def test_a_broken_template_is_a_problem_at_its_line(problems, offline_project):
    for text in ("<a>\n{{ body.x | }}</a>", "<a>\n${PASSWORD}</a>"):
        offline_project.write("a.xml", text)
        assert [(p.file, p.line) for p in problems({"template": "a.xml"})] == [("a.xml", 2)]
    assert "cannot be read" in problems({"template": "b.xml"})[0].message


@pytest.mark.parametrize("detail", ["detail", "Detail"])
@pytest.mark.parametrize(
    ("when", "verdicts"),
    [
        ("response.fault.detail.error.code == 'X'", ["delivered", "classify"]),
        ("response.fault.detail.error[0].code == 'X'", ["delivered", "delivered"]),
        ("'X' in response.fault.detail.error | map(attribute='code')", ["delivered", "delivered"]),
        ("response.fault.reason == 'no'", ["delivered", "delivered"]),
    ],
)
async def test_the_detail_of_a_fault_keeps_its_shape(route, detail, when, verdicts):
    def fault(count):
        reason = f"<Reason>{'<Text>no</Text>' * count}</Reason>"
        errors = f"<{detail}>{'<error><code>X</code></error>' * count}</{detail}>"
        return {"status": 500, "body": f"<Envelope><Body><Fault>{reason}{errors}</Fault></Body></Envelope>"}

    orders = route(classify=[{"when": when, "as": "success"}], responses=[fault(1), fault(2)])
    outcomes = [await orders.run({}) for _ in verdicts]
    assert [each.failure.code if each.failure else each.result for each in outcomes] == verdicts


async def test_a_list_of_the_message_makes_none_in_the_answer(route):
    answer = {"body": "<r><order><status>refused</status></order></r>"}
    rule = {"when": "response.body.r.order.status == 'refused'", "as": "permanent"}
    orders = route({"filter": "body.order | first"}, classify=[rule], responses=[answer])
    assert (await orders.failure({"order": [1]})).category == "rejected"


async def test_a_route_may_ask_whether_an_element_repeats(route):
    asking = ["{{ body.order.line is sequence }}", "{{ body.order.line is iterable }}"]
    orders = route({"transform": asking}, format="xml")
    assert [await orders.json(lines(count)) for count in (1, 2)] == [[False, True], [True, True]]
