"""Starts each contestant as one process on loopback."""

import json
import subprocess
import sys
from pathlib import Path

from benchmarks.processes import KEY, KEYS, started
from tests.support.servers import free_port

LITELLM = "1.108"


def ctxwire(folder: Path, upstream: str, store: str | None, archive: str | None = None):
    config = folder / f"{(port := free_port())}.toml"
    stored_in = f'{{ url = "{store}", archive = "{archive}" }}' if archive else f'"{store}"'
    model = f'store = {stored_in}\nmodel = {{ base_url = "{upstream}/v1", context_window = 8192 }}\n'
    config.write_text(
        f'listen = "127.0.0.1:{port}"\n{model if store else ""}'
        f'auth.api_keys = [{{ key = "{KEY}", user_id = "benchmark" }}]\n'
        f'routes = [{{ prefix = "/service", upstream = "{upstream}" }}]\n'
    )
    command = [sys.executable, "-m", "ctxwire", "gateway", "--config", config]
    return started(port, *command, CTXWIRE_KEYS=KEYS)


def litellm(folder: Path, upstream: str):
    # In a venv of its own, since it pins what the other peers need too.
    venv = Path(sys.prefix) / f"litellm-{LITELLM}"
    if not (venv / "bin/litellm").exists():
        print(f"Installing LiteLLM into {venv} ...", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", "--clear", venv], check=True)
        subprocess.run([venv / "bin/pip", "install", "--quiet", f"litellm[proxy]=={LITELLM}.*"], check=True)
    model = {"model_name": "m", "litellm_params": {"model": "openai/m", "api_base": f"{upstream}/v1", "api_key": "x"}}
    settings = {"general_settings": {"master_key": KEY}}
    (config := folder / "litellm.yaml").write_text(json.dumps({"model_list": [model], **settings}))
    command = [venv / "bin/litellm", "--config", config, "--host", "127.0.0.1", "--port", (port := free_port())]
    downloads = ("MODEL_COST_MAP", "ANTHROPIC_BETA_HEADERS", "AUTOROUTER_PRESETS", "BLOG_POSTS", "POLICY_TEMPLATES")
    offline = {f"LITELLM_LOCAL_{name}": "True" for name in downloads}
    return started(port, *command, **offline, LITELLM_LOG="ERROR")
