"""Rules about the source that the import linter cannot state."""

import re
from graphlib import TopologicalSorter
from pathlib import Path

import grimp

PACKAGE = Path(__file__).parents[1] / "gateway"


def test_no_module_imports_itself_by_way_of_others():
    """Imports inside functions count. Those for types alone never run."""
    graph = grimp.build_graph("gateway", exclude_type_checking_imports=True, cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(TopologicalSorter(imports).static_order())) == len(graph.modules)


def test_only_the_store_holds_sql_on_our_tables():
    """No search path is set, so a statement on one of them must name the schema."""
    migrations = "".join(path.read_text() for path in PACKAGE.glob("store/migrations/*.sql"))
    names = re.findall(r"(?i)CREATE (?:UNLOGGED )?(?:TABLE|VIEW) (?:\{schema\}\.)?(\w+)", migrations)
    assert {"parked", "audit", "parked_counts"} <= set(names)
    statement = re.compile(rf"schema\}}+\.|\b(FROM|JOIN|INTO|UPDATE) (\S+\.)?({'|'.join(names)})\b")
    holders = {
        path.relative_to(PACKAGE).parts[0]
        for path in PACKAGE.rglob("*.py")
        if statement.search(path.read_text())
    }
    assert holders == {"store"}
