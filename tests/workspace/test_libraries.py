"""The source paths that are hashed cover all of mergefeed's code that a job runs."""

from import_graph import PACKAGE_DIRECTORY, find_transitive_imports, get_module_paths, list_modules

from mergefeed.workspace import libraries

JOB_MODULES = ["mergefeed.engine.worker", "mergefeed.engine.validator_process"]


def list_hashed_paths(task_module):
    names = list(libraries._COMMON_SOURCE_PATHS)
    for prefix, (additional_names, _) in libraries._TASK_CODE_DEPENDENCIES.items():
        if task_module.startswith(prefix):
            names += additional_names
    return [PACKAGE_DIRECTORY / name for name in names]


def find_unhashed_modules(task_module, additional_modules=()):
    hashed_paths = list_hashed_paths(task_module)
    roots = [task_module, *additional_modules]
    return sorted(
        module
        for module in {*roots, *find_transitive_imports(roots)}
        if not any(map(get_module_paths()[module].is_relative_to, hashed_paths))
    )


def test_listed_modules_and_paths_exist():
    for prefix in libraries._TASK_CODE_DEPENDENCIES:
        assert prefix in get_module_paths()
        assert [path for path in list_hashed_paths(prefix) if not path.exists()] == []


def test_hashed_paths_cover_job_and_task_imports():
    modules = [*JOB_MODULES, *list_modules("mergefeed.tasks"), *list_modules("mergefeed.osm")]
    unhashed_modules = {module: find_unhashed_modules(module) for module in modules}
    assert {module: names for module, names in unhashed_modules.items() if names} == {}


def test_merge_hash_covers_findings_collector():
    assert find_unhashed_modules("mergefeed.tasks.merging", ["mergefeed.run.findings"]) == []
