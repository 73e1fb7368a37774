"""Names the usual causes of a YAML syntax error. The parser's own text may quote a secret."""

import re

from ruamel.yaml.error import MarkedYAMLError, YAMLError

from gateway.config.problems import Problem

QUOTE_TEMPLATE = 'put the whole value in quotes, as in `id: "{{ body.id }}"`'


def syntax_problem(error: YAMLError, source: str, name: str) -> Problem:
    if not isinstance(error, MarkedYAMLError) or not error.problem_mark:
        line = source.count("\n", 0, getattr(error, "position", 0)) + 1
        return Problem(name, line, "the file holds a control character", "remove it, and save as UTF-8")
    lines = source.split("\n")
    cause, context = str(error.problem), str(error.context)
    at = min(error.problem_mark.line, len(lines) - 1)
    opened = error.context_mark.line if error.context_mark else at
    for number in (opened, at, max(at - 1, 0)):
        if re.match(r"[ -]*([\w-]+:)?\u00a0", lines[number]):
            return Problem(name, number + 1, "a non-breaking space", "replace it with an ordinary space")
    if lines[at].startswith("```"):
        return Problem(name, at + 1, "a Markdown code fence was copied with the YAML", "remove the ``` lines")
    if "quoted scalar" in context:
        if "escape" in cause:
            return Problem(name, at + 1, "a backslash in double quotes starts an escape", "use single quotes")
        return Problem(name, opened + 1, "a quote is opened here and never closed", "close it")
    if "simple key" in context:
        return Problem(name, opened + 1, "a key has no `: ` after it", "write `key: value`, with the space")
    bare = re.sub(r"""(?<=[:,\[-] )("(\\.|[^"\\])*"|'[^']*')| #.*""", "", lines[at])
    if "\t" in bare:
        return Problem(name, at + 1, "a tab, where YAML takes only spaces", "replace it with spaces")
    if "{{" in bare or "{%" in bare:
        return Problem(name, at + 1, "YAML cannot read an unquoted `{{ }}`", QUOTE_TEMPLATE)
    if "${" in bare and "flow" in context:
        fix = 'put the value in quotes, as in `{url: "${ERP_URL}"}`'
        return Problem(name, at + 1, "inside `{ }` or `[ ]`, YAML cannot read an unquoted `${...}`", fix)
    if "undefined alias" in cause:
        fix = "define it above with `&name`, or quote a value that starts with `*`"
        return Problem(name, at + 1, "an alias names no anchor", fix)
    if "flow" in context:
        fix = "close the bracket, and quote values that hold `,`, `: ` or brackets"
        return Problem(name, opened + 1, "a `{` or `[` is not closed where YAML expects it", fix)
    fix = "line it up with its neighbours, and quote a value that holds `: ` or starts with a symbol"
    return Problem(name, at + 1, f"this is not valid YAML: {cause}", fix)
