"""The command skips kubernetes-asyncio's models, and a program that imports us keeps the whole library."""

import subprocess
import sys

COMMAND = """
import atexit, sys
from reconciler.commands.app import main
atexit.register(lambda: print([name for name in sys.modules if name.endswith(("client.rest", "v1_pod"))]))
sys.argv = ["topologist", "status", "--kubeconfig", "/no/such/file"]
main()
"""
IMPORTER = """
import reconciler.commands.app, reconciler.kube.config
import kubernetes_asyncio
print(kubernetes_asyncio.__version__ > "", "V1Pod" in vars(kubernetes_asyncio.client))
"""


def output_of(program):
    return subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=False).stdout


def test_the_command_loads_no_model():
    assert output_of(COMMAND) == "['kubernetes_asyncio.client.rest']\n"


def test_importing_us_leaves_the_library_whole():
    assert output_of(IMPORTER) == "True True\n"
