"""The settings of one model on an OpenAI-compatible server, and which key that server may be sent."""

import hashlib
import json
import os
import re
from dataclasses import asdict, dataclass, field
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from capgym.errors import InputError
from capgym.records.agent import CONNECTION_SETTINGS

OPENAI_URL = "https://api.openai.com/v1"
OPENAI_KEY = "OPENAI_API_KEY"
HIDDEN = "[hidden]"
MIN_SECRET = 6
"""Characters. A shorter key is a placeholder, such as "EMPTY", and hiding it would only garble other text."""
MIN_UNGUESSABLE = 12
"""Characters from which a key that is no word cannot turn up in a model's reply by chance."""
CREDENTIAL_NAME = re.compile(
    r"(key|key_id|token|secret|passw(or)?d|auth|authorization|signature|credentials?)$|^(sig|code)$", re.IGNORECASE
)
"""Matches the names of query parameters and environment variables that hold a secret."""


@dataclass(frozen=True)
class Model:
    """A chat model on a server. A setting that is None is not sent, which leaves it to the server."""

    name: str
    base_url: str | None = None
    """None means `OPENAI_BASE_URL` or, without that, OpenAI."""
    key_variable: str | None = None
    """The environment variable that holds the key. If none is named, OpenAI and `OPENAI_BASE_URL` get
    `OPENAI_API_KEY`, and any other server gets no key."""
    temperature: float | None = None
    max_tokens: int | None = None
    reasoning_effort: str | None = None
    timeout: float = 300.0
    """Seconds for which the server may be silent, and also seconds for which one reply may run on."""
    retries: int = 8
    """Further tries after a passing failure. The pauses between eight of them add up to two minutes."""
    extra: dict[str, Any] = field(default_factory=dict)
    """Further fields for each request."""
    images: bool = True
    """Whether the model can see."""
    tool: bool = False
    """Whether the model is offered a tool named `python`, in place of being asked for a fenced block."""

    def __post_init__(self) -> None:
        if not self.name.strip():
            raise InputError("A model needs a name.")
        try:
            address = urlsplit(self._given_url)
            usable = address.scheme in ("http", "https") and address.hostname and address.port != 0
        except ValueError:
            usable = False
        if not usable:
            raise InputError("The base URL must look like http://localhost:8000/v1, with http:// or https://.")
        if self.key_variable is not None and not self.key_variable.isidentifier():
            raise InputError(
                "key_variable is the name of an environment variable, such as OPENAI_API_KEY, and not the key."
            )
        for name, least in (("temperature", 0), ("max_tokens", 1), ("timeout", 0.001), ("retries", 0)):
            if (value := getattr(self, name)) is not None and not least <= value < 1e9:
                raise InputError(f"The model's {name} must be a number, {least} or more; got {value}.")
        if not _is_json_object(self.extra) or {"model", "messages", "stream"} & set(self.extra):
            raise InputError("The extra request fields must be a JSON object without model, messages or stream.")

    @property
    def url(self) -> str:
        """The base URL, without its query."""
        return _base(self._given_url)

    @property
    def query(self) -> list[tuple[str, str]]:
        """The base URL's query, which goes with every request."""
        return parse_qsl(urlsplit(self._given_url).query, keep_blank_values=True)

    @property
    def public_url(self) -> str:
        """The base URL as messages and records give it: with no password and no query, which can hold a key."""
        address = urlsplit(self.url)
        return str(self.scrub(f"{address.scheme}://{address.netloc.rpartition('@')[2]}{address.path}"))

    @property
    def is_at_openai(self) -> bool:
        address = urlsplit(self.url)
        # Its regional servers are named like eu.api.openai.com.
        return address.scheme == "https" and f".{address.hostname}".endswith(".api.openai.com")

    @property
    def is_at_default_server(self) -> bool:
        """Whether the `OPENAI_` variables of the environment are meant for its server."""
        return self.is_at_openai or self.url == _base(os.environ.get("OPENAI_BASE_URL", "").strip())

    @property
    def key_source(self) -> str | None:
        """The variable from which its server gets a key, or None if it gets none."""
        return self.key_variable or (OPENAI_KEY if self.is_at_default_server else None)

    @property
    def key(self) -> str:
        return os.environ.get(self.key_source, "").strip() if self.key_source else ""

    @property
    def secrets(self) -> list[str]:
        """The keys and passwords that no message or record may show."""
        password = urlsplit(self.url).password or ""
        in_query = [value for name, value in self.query if CREDENTIAL_NAME.search(name)]
        in_extra = [value for name, value in self.extra.items() if _is_credential_field(name, value)]
        keys = self.key, os.environ.get(OPENAI_KEY, "").strip()
        return [each for each in (*keys, password, unquote(password), *in_query, *in_extra) if len(each) >= MIN_SECRET]

    def scrub(self, value: Any) -> Any:
        """Take the secrets out of text or JSON data. Servers quote them in their errors."""
        if isinstance(value, dict):
            return {name: self.scrub(item) for name, item in value.items()}
        if isinstance(value, list):
            return [self.scrub(item) for item in value]
        if isinstance(value, str):
            for secret in self.secrets:
                value = value.replace(secret, HIDDEN)
        return value

    def scrub_reply(self, reply: str | None) -> str | None:
        """Take the secrets out of a reply for the record, but for those that the model may have written by chance."""
        for secret in self.secrets:
            is_word = secret.replace("_", "").isalpha()
            if reply and len(secret) >= MIN_UNGUESSABLE and not is_word:
                reply = reply.replace(secret, HIDDEN)
        return reply

    def settings(self) -> dict[str, Any]:
        """All but the secrets, for the record."""
        settings: dict[str, Any] = self.scrub(asdict(self) | {"base_url": self.public_url})
        # A query may choose a deployment or a version, so a run has to notice when it changes.
        choices = sorted(pair for pair in self.query if not CREDENTIAL_NAME.search(pair[0]))
        if choices:
            settings["query_digest"] = hashlib.sha256(json.dumps(choices).encode()).hexdigest()[:16]
        return settings

    def lasting_settings(self) -> dict[str, Any]:
        return {name: value for name, value in self.settings().items() if name not in CONNECTION_SETTINGS}

    @property
    def _given_url(self) -> str:
        return (self.base_url or os.environ.get("OPENAI_BASE_URL") or OPENAI_URL).strip()


def _is_credential_field(name: str, value: object) -> bool:
    """Whether a request field holds a key. Those that end in "token" or "cache_key" are ordinary settings."""
    return isinstance(value, str) and bool(re.search("api_?key|secret|password", str(name), re.IGNORECASE))


def _base(url: str) -> str:
    without_query = re.split("[?#]", url, maxsplit=1)[0]
    return without_query.rstrip("/").removesuffix("/chat/completions")


def _is_json_object(value: object) -> bool:
    try:
        return json.dumps(value, allow_nan=False).startswith("{")
    except (TypeError, ValueError, RecursionError):
        return False
