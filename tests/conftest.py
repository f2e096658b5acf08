import contextlib

import pytest
from dataset import write_dataset
from shim import Shim

from harness.servers import PROMETHEUS, Precis, Prometheus, newest_prometheus

pytest.register_assert_rewrite("checks")


def pytest_addoption(parser):
    parser.addoption("--newest-only", action="store_true", help="run against the newest Prometheus alone")
    parser.addoption("--in-full", action="store_true", help="compare the whole corpus and many more random expressions")


def pytest_generate_tests(metafunc):
    if "version" in metafunc.fixturenames:
        versions = [newest_prometheus()] if metafunc.config.getoption("--newest-only") else list(PROMETHEUS)
        metafunc.parametrize("version", versions, indirect=True, scope="session")


@pytest.fixture
def in_full(request):
    return request.config.getoption("--in-full")


@pytest.fixture(scope="session")
def version(request):
    if not PROMETHEUS[request.param].exists():
        pytest.skip(f"Prometheus {request.param} is not installed: it comes from Debian, by apt")
    return request.param


@pytest.fixture
def start():
    """Starts a server that stops when the test ends."""
    with contextlib.ExitStack() as stack:
        yield stack.enter_context


@pytest.fixture(scope="session")
def loaded_servers():
    with contextlib.ExitStack() as stack:
        servers = {}

        def loaded(version):
            if version not in servers:
                servers[version] = stack.enter_context(Prometheus(version))
                write_dataset(servers[version])
                servers[version].settle()
            return servers[version]

        yield loaded


@pytest.fixture
def loaded(loaded_servers, version):
    """Each version of Prometheus with the shared data set. Tests must not write to it."""
    return loaded_servers(version)


@pytest.fixture
def newest_loaded(loaded_servers):
    return loaded_servers(newest_prometheus())


@pytest.fixture
def prometheus(start, version):
    """Each version of Prometheus, empty."""
    return start(Prometheus(version))


@pytest.fixture
def newest(start):
    return start(Prometheus(newest_prometheus()))


@pytest.fixture
def precis_for(start):
    return lambda upstream, *flags, **options: start(Precis(upstream.url, *flags, **options))


@pytest.fixture
def shim_for(start):
    return lambda upstream, **options: start(Shim(upstream.port, **options))
