"""Fixtures on a real API server. Each module in tests/support/ begins with its own manual.

    def test_a_new_image_rotates(api, controller, topology):
        api.create_all([*example.class_objects(), example.cluster()])     # from tests.support import example
        running, demo = controller(), topology()
        demo.reconciled()
        before = demo.names()
        demo.set_variables(image="noble")
        eventually(lambda: demo.names() != before)                        # from tests.support.waiting

server            One for each pytest process, with all CRDs: url, port, token, kubeconfig (the admin's), authority
private_server    Name it among a test's arguments, and every other fixture uses a server of that test's own, which it
                  may stop(), start() and restart(). `bare_server` is the same with no CRDs. Each costs seconds
api, namespace    An admin's client (support/admin.py), and the test's own namespace
user              user() or user(rules): a new account, with kubeconfig, token, name, requests() and writes()
cli, controller   support/commands.py
topology          support/topology.py
proxy             support/proxy.py; new_proxy() makes another
webhook           support/webhook.py
hooks, fleet      support/admission.py, support/fleet.py

`server.authority` issues serving() and client(user, groups) certificates (reconciler/sandbox/certs.py), and
`reconciler.sandbox.tools.ensure_tools` fetches other programs.
"""

import contextlib
import functools
import secrets

import pytest

pytest.register_assert_rewrite("tests.support")

from reconciler.sandbox.crds import install_crds, sandbox_crds  # noqa: E402
from reconciler.sandbox.server import running_server  # noqa: E402
from reconciler.sandbox.users import new_user  # noqa: E402
from tests.support.admin import Admin  # noqa: E402
from tests.support.admission import Admission  # noqa: E402
from tests.support.commands import Controller, run_cli  # noqa: E402
from tests.support.fleet import Fleet  # noqa: E402
from tests.support.proxy import Proxy  # noqa: E402
from tests.support.topology import Topology  # noqa: E402
from tests.support.webhook import Webhook  # noqa: E402


@contextlib.contextmanager
def _server_with(crds):
    with running_server(audited=True) as started:
        install_crds(started.api, crds)
        yield started


@pytest.fixture(scope="session")
def server():
    with _server_with(sandbox_crds()) as shared:
        yield shared


@pytest.fixture
def private_server():
    with _server_with(sandbox_crds()) as private:
        yield private


@pytest.fixture
def bare_server():
    with _server_with([]) as bare:
        yield bare


@pytest.fixture
def current_server(request):
    """The test's own server if it asks for one, else the shared one."""
    own = [name for name in ("private_server", "bare_server") if name in request.fixturenames]
    return request.getfixturevalue(own[0] if own else "server")


@pytest.fixture
def api(request, current_server):
    with contextlib.closing(Admin(current_server)) as admin:
        yield admin
        if not {"private_server", "bare_server"} & set(request.fixturenames):
            admin.clean_up()


@pytest.fixture
def namespace(api):
    return api.namespace


@pytest.fixture
def stack(api):
    """Closed after the test, and before its objects are removed."""
    with contextlib.ExitStack() as opened:
        yield opened


@pytest.fixture
def user(current_server, api):
    return functools.partial(new_user, current_server, api)


@pytest.fixture
def topology(api):
    return functools.partial(Topology, api)


@pytest.fixture
def new_proxy(current_server, namespace, user, stack):
    return lambda: stack.enter_context(Proxy(current_server, user(), namespace))


@pytest.fixture
def proxy(new_proxy):
    return new_proxy()


@pytest.fixture
def webhook(current_server, api, stack):
    return lambda *args, **options: stack.enter_context(Webhook(current_server, api, *args, **options))


@pytest.fixture
def hooks(server, api, tmp_path):
    return Admission(server, api, tmp_path)


@pytest.fixture
def fleet(api, cli, user):
    return Fleet(api, cli, user().kubeconfig)


@pytest.fixture(scope="session")
def cli():
    return run_cli


@pytest.fixture
def controller(current_server, api, stack):
    def start(*flags, user=None, proxy=None, kubeconfig=None, env=None, all_namespaces=False, ready=True):
        user = user or new_user(current_server, api)
        kubeconfig = kubeconfig or (proxy.kubeconfig_for(user) if proxy else user.kubeconfig)
        if not all_namespaces and not any(flag.startswith("--namespace") for flag in flags):
            flags = (f"--namespace={api.namespace}", *flags)
        log = current_server.folder / f"controller-{secrets.token_hex(4)}.log"
        running = stack.enter_context(Controller(user, kubeconfig, log, flags, env))
        stack.callback(lambda: print(running.logs))
        if ready:
            running.wait_until_ready()
        return running

    return start
