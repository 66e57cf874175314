"""Recognise files that look like credentials, which must not be copied or uploaded unasked."""

import re
from pathlib import Path

_NAME = re.compile(
    r"""\.(key|pem|p12|pfx|ppk|jks|keystore|keytab|kdbx|gpg|ovpn|env)$
      | (^|/)( id_(rsa|dsa|ecdsa|ed25519)[^/]* | \.env[^/]* | [._]netrc | kubeconfig
             | \.(pgpass|npmrc|pypirc|htpasswd|s3cfg|Xauthority) | \.\w*history
             | machines(_user)?\.ya?ml | service[-_]?account[^/]*\.json )$
      | (^|/)\.(ssh|aws|gnupg|kube|docker)/
      | (^|[/._-])(tokens?|secrets?|credentials?|passwords?|passwd|api[-_]?keys?)(?=$|[._-])
        (?![^/]*(/|\.py$))""",
    re.VERBOSE | re.IGNORECASE,
)
_CONTENT = re.compile(
    rb"PRIVATE KEY( BLOCK)?-----|PuTTY-User-Key-File|\bAKIA[0-9A-Z]{16}\b|aws_secret_access_key"
    rb"|\b(gh[opsu]_|github_pat_|glpat-|xox[bp]-)[\w-]{20}"
)
_INSPECTED_BYTES = 8192


def has_credential_name(path: str) -> bool:
    return bool(_NAME.search(path))


def is_credential(directory: Path, name: str) -> bool:
    """Return whether the file `name` of `directory` looks like a credential, by name or content."""
    if has_credential_name(name):
        return True
    with (directory / name).open("rb") as file:
        return bool(_CONTENT.search(file.read(_INSPECTED_BYTES)))
