"""Each HTTP client spends 0.1 s loading the root certificates, which plain HTTP on loopback never uses."""

import os

import certifi

_VARIABLE = "SSL_CERT_FILE"
_ALL = os.environ.get(_VARIABLE) or certifi.where()
_END = "-----END CERTIFICATE-----\n"


def trust_one_root(patch, folder):
    # OpenSSL refuses a file with none.
    (path := folder / "root.pem").write_text(certifi.contents().partition(_END)[0] + _END)
    patch.setenv(_VARIABLE, str(path))


def trust_all_roots(patch):
    patch.setenv(_VARIABLE, _ALL)
