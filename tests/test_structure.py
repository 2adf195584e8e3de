"""The rules of the source's structure, which docs/architecture.md explains."""

import ast
import collections
import graphlib

from support import source

#: Each package may import only those before it.
PACKAGES = """_base _program _cache _specialize _infer _codegen _driver _numba _engine _api gpu
    _vectorize _freeze _tools""".split()
#: These only gather public names, or start the command.
FRONT_DOORS = ("warmjit", "warmjit.__main__")


def package_of(module):
    return module.split(".")[1]


def own_imports():
    return [
        each
        for each in source.imports()
        if each.imported.startswith("warmjit.") and each.importer not in FRONT_DOORS
    ]


def test_every_module_is_in_one_of_the_packages():
    assert {package_of(name) for name in source.modules() if name not in FRONT_DOORS} == {*PACKAGES}


def test_imports_point_one_way():
    rank = {name: index for index, name in enumerate(PACKAGES)}
    backwards = [
        f"{each.importer} imports {each.imported}"
        for each in own_imports()
        if rank[package_of(each.imported)] > rank[package_of(each.importer)]
    ]
    assert backwards == []


def test_no_imports_form_a_circle_at_run_time():
    graph = collections.defaultdict(set)
    for each in own_imports():
        if not each.is_for_types:
            graph[each.importer].add(each.imported)
    assert len([*graphlib.TopologicalSorter(graph).static_order()]) > len(PACKAGES)


def test_only_the_adapter_imports_numba():
    users = {
        each.importer
        for each in source.imports()
        if each.imported.partition(".")[0] in ("numba", "llvmlite")
    }
    assert users and sorted(name for name in users if package_of(name) != "_numba") == []


def test_every_class_and_public_function_has_a_docstring():
    def is_exempt(node):
        if isinstance(node, ast.ClassDef):
            return False
        decorators = [ast.unparse(each) for each in node.decorator_list]
        is_repeated = any(each == "overload" or each.endswith(".setter") for each in decorators)
        return node.name.startswith("_") or is_repeated

    missing = [name for name, tree in source.modules().items() if not ast.get_docstring(tree)]
    missing += [
        name
        for name, node in source.definitions()
        if not ast.get_docstring(node) and not is_exempt(node)
    ]
    assert missing == []
