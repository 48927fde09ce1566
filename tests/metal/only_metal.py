"""A pytest plugin that leaves out the tests of tests/python that are not given the Metal device."""

from standin import HERE


def is_about_metal(item):
    parameters = item.callspec.id.split("-") if hasattr(item, "callspec") else []
    return item.path.is_relative_to(HERE) or "metal" in parameters


def pytest_collection_modifyitems(config, items):
    config.hook.pytest_deselected(items=[item for item in items if not is_about_metal(item)])
    items[:] = filter(is_about_metal, items)
