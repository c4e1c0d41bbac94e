"""A throwaway certificate for the brokers' TLS listeners. Needs the `openssl` command."""

import subprocess
from pathlib import Path


def self_signed(directory: Path, ip: str) -> tuple[Path, Path]:
    """Returns the certificate, which clients also take as their authority, and its key."""
    certificate, key = directory / "certificate.pem", directory / "key.pem"
    options = (
        "-x509 -newkey rsa:2048 -noenc -days 2 -subj /CN=bench"
        f" -addext subjectAltName=IP:{ip} -addext basicConstraints=CA:FALSE"
    )
    subprocess.run(
        ["openssl", "req", *options.split(), "-out", certificate, "-keyout", key],
        capture_output=True,
        check=True,
    )
    return certificate, key
