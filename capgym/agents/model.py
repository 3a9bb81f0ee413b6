"""This module defines the settings of one chat model on an OpenAI-compatible server.

It also guards the user's secrets. It decides which API key a server may be sent, and it takes keys and passwords out
of error messages and records.
"""

import hashlib
import json
import os
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from capgym.errors import InputError
from capgym.records.agent import CONNECTION_SETTINGS

OPENAI_URL = "https://api.openai.com/v1"
OPENAI_KEY_VARIABLE = "OPENAI_API_KEY"
REDACTED = "[hidden]"
"""This takes the place of a secret in text."""
MIN_SECRET_LENGTH = 6
"""A key of fewer characters is a placeholder, such as "EMPTY", and hiding it would only garble other text."""
MIN_UNGUESSABLE_LENGTH = 12
"""A key of this many characters that is not a word cannot turn up in a model's reply by chance."""
MAX_SETTING = 1e9
"""A numeric setting must be below this, which rules out infinity."""
RESERVED_FIELDS = frozenset({"model", "messages", "stream"})
"""The client depends on these fields of a request, so `extra` may not replace them."""
CREDENTIAL_NAME = re.compile(
    r"(key|key_id|token|secret|passw(or)?d|auth|authorization|signature|credentials?)$|^(sig|code)$", re.IGNORECASE
)
"""This matches the names of query parameters and environment variables that hold a secret."""
_CREDENTIAL_FIELD = re.compile("api[_-]?key|secret|password|authorization|(access|auth|api)[_-]?token", re.IGNORECASE)
"""This matches the request fields that hold a secret.

It is narrower than `CREDENTIAL_NAME`, because fields such as `eos_token` and `prompt_cache_key` are plain settings.
"""


@dataclass(frozen=True)
class Model:
    """This names a chat model on a server, and says how to call it.

    A sampling setting that is None is not sent, which leaves it to the server.

    Attributes:
        name: The server's name for the model.
        base_url: The server's address. None means the variable `OPENAI_BASE_URL` or, without that, OpenAI.
        key_variable: The environment variable that holds the API key. If none is named, the key in `OPENAI_API_KEY` is
            sent, but only to OpenAI itself or to the server at `OPENAI_BASE_URL`. Any other server is sent no key.
        temperature: The sampling temperature.
        max_tokens: The most tokens that one reply may have.
        reasoning_effort: How hard a reasoning model should think, in the server's words, such as "low".
        timeout: These seconds set two limits. If the server is silent for longer, the request is sent again. If the
            model keeps writing a streamed reply for longer, the reply is cut off.
        retries: How often a request is sent again after a transient failure. The pause before each retry doubles, from
            about 0.5 s up to 60 s, so eight retries wait about two minutes in all, unless the server asks for more.
        extra: Further fields for the JSON of each request.
        images: Whether the model takes pictures.
        tool: Whether the model hands in the robot's code by calling a tool named `python`, and not in a fenced block.
    """

    name: str
    base_url: str | None = None
    key_variable: str | None = None
    temperature: float | None = None
    max_tokens: int | None = None
    reasoning_effort: str | None = None
    timeout: float = 300.0
    retries: int = 8
    extra: dict[str, Any] = field(default_factory=dict)
    images: bool = True
    tool: bool = False

    def __post_init__(self) -> None:
        # No message repeats a text that it refuses, since that may be a key in the wrong place.
        if not self.name.strip():
            raise InputError("A model needs a name.")
        if not _is_http_url(self._full_url):
            raise InputError("The base URL must look like http://localhost:8000/v1, with http:// or https://.")
        if self.key_variable is not None and not self.key_variable.isidentifier():
            raise InputError(
                "key_variable is the name of an environment variable, such as OPENAI_API_KEY, and not the key."
            )
        _check_number("temperature", self.temperature, minimum=0)
        _check_number("max_tokens", self.max_tokens, minimum=1)
        _check_number("timeout", self.timeout, minimum=0.001)
        _check_number("retries", self.retries, minimum=0)
        if not _is_json_object(self.extra) or RESERVED_FIELDS & set(self.extra):
            raise InputError("The extra request fields must be a JSON object without model, messages or stream.")

    @property
    def url(self) -> str:
        """Return the base URL without its query."""
        return _normalized_base_url(self._full_url)

    @property
    def query(self) -> list[tuple[str, str]]:
        """Return the names and values in the base URL's query, which goes with every request."""
        return parse_qsl(urlsplit(self._full_url).query, keep_blank_values=True)

    @property
    def public_url(self) -> str:
        """Return the base URL for messages and records. It has no password, and no query, which can hold a key."""
        address = urlsplit(self.url)
        host_and_port = address.netloc.rpartition("@")[2]
        return str(self.redact(f"{address.scheme}://{host_and_port}{address.path}"))

    @property
    def is_at_openai(self) -> bool:
        """Return whether the server is OpenAI's, or one of its regional ones, such as eu.api.openai.com."""
        address = urlsplit(self.url)
        return address.scheme == "https" and f".{address.hostname}".endswith(".api.openai.com")

    @property
    def is_at_default_server(self) -> bool:
        """Return whether the `OPENAI_` variables of the environment are meant for this model's server."""
        default_url = _normalized_base_url(os.environ.get("OPENAI_BASE_URL", "").strip())
        return self.is_at_openai or self.url == default_url

    @property
    def key_source(self) -> str | None:
        """Return the environment variable whose key the server is sent, or None if it is sent no key."""
        if self.key_variable:
            return self.key_variable
        if self.is_at_default_server:
            return OPENAI_KEY_VARIABLE
        return None

    @property
    def key(self) -> str:
        """Return the API key that the server is sent, or "" if there is none."""
        if not self.key_source:
            return ""
        return os.environ.get(self.key_source, "").strip()

    @property
    def secrets(self) -> list[str]:
        """Return the keys and passwords that no message or record may show.

        `OPENAI_API_KEY` is among them even if this server is not sent it. Values that are shorter than
        `MIN_SECRET_LENGTH` are left out.
        """
        openai_key = os.environ.get(OPENAI_KEY_VARIABLE, "").strip()
        password = urlsplit(self.url).password or ""
        values = [self.key, openai_key, password, unquote(password)]
        values += [value for name, value in self.query if CREDENTIAL_NAME.search(name)]
        values += _credentials_in(self.extra)
        return [value for value in values if len(value) >= MIN_SECRET_LENGTH]

    def redact(self, value: Any) -> Any:
        """Return text or JSON data with the secrets taken out. Servers quote them in their errors."""
        if isinstance(value, dict):
            return {name: self.redact(item) for name, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.redact(item) for item in value]
        if isinstance(value, str):
            for secret in self.secrets:
                value = value.replace(secret, REDACTED)
        return value

    def redact_reply(self, reply: str) -> str:
        """Return a reply with the secrets taken out, except for those that the model may have written by chance."""
        for secret in self.secrets:
            is_word = secret.replace("_", "").isalpha()
            if len(secret) >= MIN_UNGUESSABLE_LENGTH and not is_word:
                reply = reply.replace(secret, REDACTED)
        return reply

    def settings(self) -> dict[str, Any]:
        """Return all the settings, without secrets, for the episode's record.

        A benchmark run, which is many episodes with one setup, compares these when it is resumed. It refuses to go on
        with a setting that could change its results.
        """
        fields = asdict(self)
        fields["base_url"] = self.public_url
        settings: dict[str, Any] = self.redact(fields)
        # A query may choose a deployment or a version, so it has to be compared too.
        public_query = sorted((name, value) for name, value in self.query if not CREDENTIAL_NAME.search(name))
        if public_query:
            # Only a digest is kept, since a parameter may hold a secret under a name that does not say so.
            settings["query_digest"] = hashlib.sha256(json.dumps(public_query).encode()).hexdigest()[:16]
        return settings

    def settings_without_connection(self) -> dict[str, Any]:
        """Return `settings()` without `key_variable`, `timeout` and `retries`, which a resumed run may change."""
        return {name: value for name, value in self.settings().items() if name not in CONNECTION_SETTINGS}

    @property
    def _full_url(self) -> str:
        """Return the base URL as the user gave it, or the default one, with its query."""
        return (self.base_url or os.environ.get("OPENAI_BASE_URL") or OPENAI_URL).strip()


def _check_number(name: str, value: float | None, minimum: float) -> None:
    """Raise InputError if a setting is given, and is NaN or out of range."""
    if value is not None and not minimum <= value < MAX_SETTING:
        raise InputError(f"The model's {name} must be a number, {minimum} or more; got {value}.")


def _is_http_url(url: str) -> bool:
    try:
        address = urlsplit(url)
        # Reading the port raises ValueError if it is not a valid number.
        return address.scheme in ("http", "https") and bool(address.hostname) and address.port != 0
    except ValueError:
        return False


def _normalized_base_url(url: str) -> str:
    """Return the URL without a query, a final slash, or the endpoint's path, which users often paste with it."""
    without_query = re.split("[?#]", url, maxsplit=1)[0]
    return without_query.rstrip("/").removesuffix("/chat/completions")


def _is_json_object(value: object) -> bool:
    try:
        return json.dumps(value, allow_nan=False).startswith("{")
    except (TypeError, ValueError, RecursionError):
        return False


def _credentials_in(fields: object) -> list[str]:
    """Return the values of the request fields that hold secrets, however deeply they are nested."""
    if isinstance(fields, list | tuple):
        return [secret for item in fields for secret in _credentials_in(item)]
    if not isinstance(fields, Mapping):
        return []
    secrets = []
    for name, value in fields.items():
        if isinstance(value, str) and _CREDENTIAL_FIELD.search(str(name)):
            secrets.append(value)
        else:
            secrets += _credentials_in(value)
    return secrets
