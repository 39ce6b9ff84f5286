"""The sample gateway. With no archive, `ctxwire gateway --config gateway/gateway.toml` runs the same."""

from pathlib import Path

from ctxwire import Store, create_gateway

app = create_gateway(Path(__file__).with_name("gateway.toml"), store=Store.from_env(service="gateway"))
