"""What can be checked of compose.yaml with no Docker engine."""

import re
from pathlib import Path

import pytest
import yaml

from ctxwire.cli.demo.deployment import APPS

ROOT = Path(__file__).parents[2]
SERVICES = yaml.safe_load((ROOT / "compose.yaml").read_text())["services"]


@pytest.mark.parametrize(("name", "module"), APPS.items())
def test_a_sample_runs_its_module_with_the_variables_that_it_reads(name, module):
    assert SERVICES[name]["command"].split()[:2] == ["uvicorn", f"{module}:app"]
    path = ROOT / f"{module.replace('.', '/')}.py"
    files = [*path.parent.glob("*.py"), *path.parent.glob("*.toml")] if path.stem == "app" else [path]
    source = "".join(file.read_text("utf-8") for file in files)
    read = set(re.findall(r'(?:environ\[|environ\.get\(|_env = )"(\w+)"', source))
    if name == "dialogue":
        read |= {f"{peer.upper()}_URL" for peer in APPS.keys() - {"gateway", "dialogue"}}
    given = {variable for variable in SERVICES[name]["environment"] if not variable.startswith("UVICORN_")}
    assert given == read | {"CTXWIRE_KEYS", "CTXWIRE_STORE", "CTXWIRE_ARCHIVE"}


def test_only_the_gateway_is_published_and_has_the_private_key():
    assert [name for name, service in SERVICES.items() if "ports" in service] == ["gateway"]
    assert [port.partition(":")[0] for port in SERVICES["gateway"]["ports"]] == ["127.0.0.1"]
    assert [name for name, service in SERVICES.items() if "PRIVATE_KEY" in str(service)] == ["gateway"]
