"""The roots that the tests trust, and certificates for their own servers."""

import os
import secrets
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from pathlib import Path
from typing import NamedTuple

import certifi
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

_VARIABLE = "SSL_CERT_FILE"
_ALL = os.environ.get(_VARIABLE) or certifi.where()
_END = "-----END CERTIFICATE-----\n"


def trust_one_root(patch, folder):
    """Each HTTP client spends 0.1 s loading the root certificates, which plain HTTP on loopback never uses."""
    # OpenSSL refuses a file with none.
    (path := folder / "root.pem").write_text(certifi.contents().partition(_END)[0] + _END)
    patch.setenv(_VARIABLE, str(path))


def trust_all_roots(patch):
    patch.setenv(_VARIABLE, _ALL)


class Certificate(NamedTuple):
    """`path` holds the certificate and its key, and `authority` the certificate that signed it."""

    path: Path
    authority: Path


class Authority:
    """A certificate authority that exists for one test."""

    def __init__(self, folder):
        self._folder = folder
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._name = _random_name()
        usage = x509.KeyUsage(*[False] * 5, key_cert_sign=True, crl_sign=True, encipher_only=False, decipher_only=False)
        self.path = self._write(self._sign(self._name, self._key, x509.BasicConstraints(True, None), usage))

    def issue(self, *hosts):
        key = ec.generate_private_key(ec.SECP256R1())
        names = [x509.IPAddress(ip_address(host)) if host[0].isdigit() else x509.DNSName(host) for host in hosts]
        certificate = self._sign(_random_name(), key, x509.SubjectAlternativeName(names))
        private = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
        return Certificate(self._write(certificate + private), self.path)

    def _sign(self, subject, key, *extensions):
        now = datetime.now(UTC)
        builder = (
            x509.CertificateBuilder(self._name, subject, key.public_key(), x509.random_serial_number())
            .not_valid_before(now - timedelta(days=1))
            .not_valid_after(now + timedelta(days=1))
            # From Python 3.13 on, a certificate without these is refused.
            .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
            .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()), critical=False)
        )
        for extension in extensions:
            builder = builder.add_extension(extension, critical=True)
        return builder.sign(self._key, hashes.SHA256()).public_bytes(Encoding.PEM)

    def _write(self, content):
        path = self._folder / f"{secrets.token_hex(4)}.pem"
        path.write_bytes(content)
        return path


def _random_name():
    return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, secrets.token_hex(4))])
