"""Imports in the report package go one way: from the renderers to the models."""

from import_graph import find_transitive_imports, list_modules


def test_models_import_no_renderer():
    imports = find_transitive_imports(["mergefeed.report.models"])
    assert imports.isdisjoint(list_modules("mergefeed.report"))


def test_report_package_has_no_import_cycle():
    modules = list_modules("mergefeed.report")
    assert [module for module in modules if module in find_transitive_imports([module])] == []
