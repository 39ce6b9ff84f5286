"""A pytest plugin for scripts/test-lowest, with what the old packages need."""


def pytest_addoption(parser):
    # anyio has this option only since 4.11.
    parser.addini("anyio_mode", "stands in for anyio's")


def pytest_sessionstart(session):
    session.add_marker("anyio")


def pytest_configure(config):
    # What an old package does that is deprecated is no fault of ours.
    for category in "DeprecationWarning", "PendingDeprecationWarning":
        config.addinivalue_line("filterwarnings", f"ignore::{category}")
        config.addinivalue_line("filterwarnings", rf"error::{category}:(ctxwire|gateway|services)(\.|$)")
