"""Certificates: making one, pinning peers', and the TLS contexts that follow from them."""

import hashlib
import secrets
import ssl
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ed25519
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from runtime.config.schema import Config
from runtime.errors import InputError
from runtime.store.files import open_folder, write_private


def fingerprint(der: bytes) -> str:
    return hashlib.sha256(der).hexdigest()


def generate(name: str, certificate: Path, key: Path, days: int = 825) -> str:
    """Write a new self-signed identity, and return its fingerprint."""
    for path in (certificate, key):
        if path.exists():
            raise InputError(f"{path} exists already", "move it away first: peers may have it pinned.")
    private = ed25519.Ed25519PrivateKey.generate()
    # OpenSSL finds a trusted certificate by subject, so two parties of one name must still differ.
    subject = x509.Name(
        [
            x509.NameAttribute(NameOID.COMMON_NAME, name),
            x509.NameAttribute(NameOID.SERIAL_NUMBER, secrets.token_hex(8)),
        ]
    )
    now = datetime.now(UTC)
    usages = [ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH]
    signed = (
        x509.CertificateBuilder(subject, subject, private.public_key(), x509.random_serial_number())
        .not_valid_before(now + timedelta(days=min(days, 0) - 1))  # Peers' clocks may be behind.
        .not_valid_after(now + timedelta(days=days))
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(x509.ExtendedKeyUsage(usages), critical=False)
        .sign(private, None)
    )
    pem = serialization.Encoding.PEM
    open_folder(certificate.parent)  # It holds the peers' certificates too. The key's own mode guards it.
    write_private(
        key, private.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    write_private(certificate, signed.public_bytes(pem))
    certificate.chmod(0o644)
    return fingerprint(signed.public_bytes(serialization.Encoding.DER))


@dataclass(frozen=True)
class Certificate:
    path: Path
    der: bytes
    starts: datetime
    expires: datetime

    @classmethod
    def read(cls, path: Path) -> "Certificate":
        try:
            parsed = x509.load_pem_x509_certificate(path.read_bytes())
        except OSError as error:
            raise InputError(
                f"{path}: {error.strerror}",
                "each party makes its certificate with keygen, and sends you a copy.",
            ) from None
        except ValueError:
            raise InputError(f"{path} is not a PEM certificate") from None
        der = parsed.public_bytes(serialization.Encoding.DER)
        return cls(path, der, parsed.not_valid_before_utc, parsed.not_valid_after_utc)

    @property
    def fingerprint(self) -> str:
        return fingerprint(self.der)

    def require_valid(self) -> None:
        now = datetime.now(UTC)
        if now > self.expires:
            hint = "its party makes a new one with keygen, and its peers pin that."
            raise InputError(f"the certificate {self.path} expired on {self.expires:%Y-%m-%d}", hint)
        if now < self.starts:
            raise InputError(f"the certificate {self.path} is not valid before {self.starts:%Y-%m-%d}")


class Trust:
    """This party's identity and its pinned peers."""

    def __init__(self, config: Config) -> None:
        self._files = config.identity
        self.own = Certificate.read(config.identity.certificate)
        self.peers = {name: Certificate.read(peer.certificate) for name, peer in config.peers.items()}
        self.names: dict[str, str] = {}
        for name, certificate in self.peers.items():
            twin = (
                "this party" if certificate.der == self.own.der else self.names.get(certificate.fingerprint)
            )
            if twin:
                raise InputError(f'{config.path}, key "peers.{name}.certificate": it is also that of {twin}')
            self.names[certificate.fingerprint] = name
        self._dialling: dict[str, ssl.SSLContext] = {}

    def _context(self, side: ssl._SSLMethod, trusted: list[Certificate]) -> ssl.SSLContext:
        self.own.require_valid()
        context = ssl.SSLContext(side)
        context.minimum_version = ssl.TLSVersion.TLSv1_3
        context.check_hostname = False  # The pin names the peer, wherever it is.
        context.verify_mode = ssl.CERT_REQUIRED
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # A pinned certificate may come from a CA.
        try:
            context.load_cert_chain(self._files.certificate, self._files.key, password=b"")
        except ssl.SSLError:
            raise InputError(
                f"{self._files.key} is not the unencrypted key of {self._files.certificate}"
            ) from None
        except OSError as error:
            raise InputError(f"{self._files.key}: {error.strerror}") from None
        for certificate in trusted:
            context.load_verify_locations(cadata=certificate.der)
        return context

    def listening(self) -> ssl.SSLContext:
        context = self._context(ssl.PROTOCOL_TLS_SERVER, list(self.peers.values()))
        context.num_tickets = 0  # Every link proves its certificate afresh.
        return context

    def dialling(self, name: str) -> ssl.SSLContext:
        self.peers[name].require_valid()
        if name not in self._dialling:
            self._dialling[name] = self._context(ssl.PROTOCOL_TLS_CLIENT, [self.peers[name]])
        return self._dialling[name]

    def name_of(self, connection: ssl.SSLObject | None) -> str | None:
        """TLS also accepts what a pinned certificate has signed, so the pin itself is compared."""
        der = connection.getpeercert(binary_form=True) if connection else None
        return self.names.get(fingerprint(der)) if der else None
