"""The sample gateway. With no archive, `ctxwire gateway --config gateway/gateway.toml` runs the same."""

import os
from pathlib import Path

from ctxwire import Store, create_gateway

# A config cannot make a variable optional.
archive = os.environ.get("ARCHIVE_URL")
store = Store.from_url(os.environ["STORE_URL"], archive=archive, service="gateway") if archive else None
app = create_gateway(Path(__file__).with_name("gateway.toml"), store=store)
