"""The causes for which a request to a remote fails, in our own words, and the fix for each.

The text of a library's exception can quote URLs, keys and the server's reply, so it is never shown.
"""

from __future__ import annotations

import re

#: The cause of failure in a program that a tool other than PyInstaller has frozen.
NO_PYTHON = "this program has no Python to start a helper with"
TOO_LONG = "it took too long"
SLOW_LOGIN = "the login took too long"
#: Status 403. S3 without the right to list, and many CDNs, also answer so for a missing file.
DENIED = "access was denied"
NOT_ACCEPTED = "it did not accept the credentials"
NO_CREDENTIALS = "no credentials were found"
NO_FOLDERS = "it answered an upload with status 409 or 500, as for a folder that is missing"
REDIRECTED = "it redirected a request, and the credentials do not follow that redirect"
UPLOAD_REDIRECTED = "it redirected an upload"
NO_UPLOADS = "it does not allow PUT"
TOO_LARGE = "it refused an upload as too large"
_NO_BUCKET = "there is no such bucket"
_NO_CONNECTION = "the connection was refused"
_NO_HOST = "its name is not known"
_NO_LENGTH = "its reply has no Content-Length"
_UNTRUSTED = "its certificate is not trusted"
_WRONG_REGION = "the bucket is in another region"
_NO_SSO = "the AWS SSO login is missing or has expired"
_NO_PROFILE = "there is no such AWS profile"
_NO_CA_FILE = "the file of certificates cannot be read"
_NOT_INSTALLED = "{} is not installed"

#: The extra of warmjit's that installs each package.
_EXTRAS = {
    "obstore": "remote",
    "urllib3": "remote",
    "boto3": "aws",
    "google-auth": "gcp",
}
#: The cause if an exception's class or text matches a pattern. The first match counts.
_PATTERNS = {
    "nosuchbucket|containernotfound": _NO_BUCKET,
    "redirect without location|permanentredirect|the region '.*' is wrong": _WRONG_REGION,
    "illegallocationconstraint": _WRONG_REGION,
    "invalidaccesskeyid|signaturedoesnotmatch|expiredtoken|invalidtoken": NOT_ACCEPTED,
    "authenticationfailed|^unauthenticatederror|status code: 401": NOT_ACCEPTED,
    "^permissiondeniederror|status code: 403": DENIED,
    "^(ssotokenload|unauthorizedssotoken|tokenretrieval)error": _NO_SSO,
    "^profilenotfound": _NO_PROFILE,
    "^(defaultcredentials|clientauthentication|credentialunavailable)error": NO_CREDENTIALS,
    "^(refresh|oauth)error": NOT_ACCEPTED,
    "unknown variant .external_account": _NOT_INSTALLED.format("google-auth"),
    "missingcontentlength": _NO_LENGTH,
    r"status code: (\d{3})": "it answered with status {}",
    "refused": _NO_CONNECTION,
    "dns error|failed to resolve": _NO_HOST,
    "timed out|timedout": TOO_LONG,
    "certificate": _UNTRUSTED,
    "credential": NO_CREDENTIALS,
}
_FIXES = {
    NO_PYTHON: "name a folder as the remote, or set WARMJIT_REMOTE=none.",
    TOO_LONG: "check the server, or raise WARMJIT_REMOTE_TIMEOUT and WARMJIT_UPLOAD_TIMEOUT.",
    SLOW_LOGIN: "log in with the cloud's own tool, and check that it asks for no input.",
    DENIED: "grant these credentials the right, or use others.",
    NOT_ACCEPTED: "renew or correct the credentials. Over HTTP, a token is WARMJIT_REMOTE_TOKEN.",
    NO_CREDENTIALS: "log in with the cloud's own tool, or set its variables for a key.",
    NO_FOLDERS: "see its log. For nginx, add `create_full_put_path on;`, and let it write there.",
    REDIRECTED: "set WARMJIT_REMOTE to the address that the server redirects to.",
    UPLOAD_REDIRECTED: "set WARMJIT_REMOTE to the address that the server redirects to.",
    NO_UPLOADS: "allow it on the server. For nginx, add `dav_methods PUT;`.",
    TOO_LARGE: "raise the server's limit. For nginx, add `client_max_body_size 256m;`.",
    _NO_BUCKET: "create it, or correct WARMJIT_REMOTE.",
    _NO_CONNECTION: "start the server, or correct its address.",
    _NO_HOST: "correct the server's address.",
    _NO_LENGTH: "turn off compression and chunking in the proxy that is in front of the store.",
    _UNTRUSTED: "set SSL_CERT_FILE to a PEM file with the certificate of its authority.",
    _NO_CA_FILE: "correct SSL_CERT_FILE or AWS_CA_BUNDLE.",
    _WRONG_REGION: "set AWS_REGION to the bucket's region.",
    _NO_SSO: "run `aws sso login`.",
    _NO_PROFILE: "correct AWS_PROFILE. `aws configure list-profiles` shows the names.",
}


class TransportError(Exception):
    """A request failed. The text says why, and holds no secret."""


def not_installed(package: str) -> TransportError:
    """Return the error for a missing package."""
    return TransportError(_NOT_INSTALLED.format(package))


def read_certificates(path: str) -> bytes:
    """Return the contents of a file of certificates. Raises TransportError."""
    try:
        with open(path, "rb") as file:
            return file.read()
    except OSError:
        raise TransportError(_NO_CA_FILE) from None


def library_cause(error: BaseException) -> str:
    """Return the cause of an exception in the helper process."""
    if isinstance(error, TransportError):
        return str(error)
    if isinstance(error, ModuleNotFoundError):
        return _NOT_INSTALLED.format(error.name)
    kind = type(error).__name__
    for pattern, cause in _PATTERNS.items():
        if found := re.search(pattern, f"{kind} {error}".lower()):
            return cause.format(*found.groups())
    return f"its client raised {kind}"


def cause_of(error: Exception) -> str:
    """Return the cause of an exception from a transport."""
    if isinstance(error, TransportError):
        return str(error)
    return (isinstance(error, OSError) and error.strerror) or type(error).__name__


def explain(where: str, cause: str, result: str, is_upload: bool = False) -> str:
    """Return the message for a failure, with advice that fits its cause."""
    from warmjit._base import installing
    from warmjit._base.errors import message

    if "\nFix: " in cause:  # The cause is a whole message already.
        return cause
    fix = _FIXES.get(cause, "check WARMJIT_REMOTE, and the server or folder that it names.")
    package = cause.removesuffix(_NOT_INSTALLED.format(""))
    if package != cause:
        fix = installing.extra(_EXTRAS.get(package, "remote"))
    elif is_upload and cause not in (NO_PYTHON, TOO_LONG, TOO_LARGE):
        fix += " Where it may only be read, set WARMJIT_REMOTE_READONLY=1."
    return message(where, f"the remote cache failed: {cause}. So {result}.", fix)
