"""The settings of one model on an OpenAI-compatible server."""

import json
import os
from dataclasses import asdict, dataclass, field
from typing import Any
from urllib.parse import urlsplit

from capgym.errors import InputError

PASSING_SETTINGS = ("key_variable", "timeout", "retries")
"""Those that cannot change its answers."""
NO_KEY = "CAPGYM_NO_KEY"
"""As a `key_variable`, for a server that must not get another's key."""
HIDDEN = "[hidden]"
MIN_SECRET = 6
"""Characters. A shorter key is a placeholder, such as "EMPTY", and hiding it would only garble other text."""


@dataclass(frozen=True)
class Model:
    """A setting that is None is not sent, which leaves it to the server."""

    name: str
    base_url: str | None = None
    """None means `OPENAI_BASE_URL` or, without that, OpenAI."""
    key_variable: str = "OPENAI_API_KEY"
    """The environment variable that holds the key. A local server needs none."""
    temperature: float | None = None
    max_tokens: int | None = None
    reasoning_effort: str | None = None
    timeout: float = 300.0
    """Seconds to wait for one reply."""
    retries: int = 5
    extra: dict[str, Any] = field(default_factory=dict)
    """Further fields for each request."""
    images: bool = True
    """Whether the model can see."""

    def __post_init__(self) -> None:
        if not self.name.strip():
            raise InputError("A model needs a name.")
        try:
            address = urlsplit(self.url)
            usable = address.scheme in ("http", "https") and address.hostname and address.port != 0
        except ValueError:
            usable = False
        if not usable:
            raise InputError("The base URL must look like http://localhost:8000/v1, with http:// or https://.")
        if not self.key_variable.isidentifier():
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
        url = self.base_url or os.environ.get("OPENAI_BASE_URL") or "https://api.openai.com/v1"
        return url.strip().rstrip("/").removesuffix("/chat/completions")

    @property
    def public_url(self) -> str:
        """With no password and no query, either of which can hold a key."""
        address = urlsplit(self.url)
        return str(self.scrub(f"{address.scheme}://{address.netloc.rpartition('@')[2]}{address.path}"))

    @property
    def key(self) -> str:
        return os.environ.get(self.key_variable, "").strip()

    def scrub(self, value: Any) -> Any:
        """Text, or JSON data, with the key taken out. Servers quote it in their errors."""
        if isinstance(value, dict):
            return {name: self.scrub(item) for name, item in value.items()}
        if isinstance(value, list):
            return [self.scrub(item) for item in value]
        for secret in (self.key, urlsplit(self.url).password or ""):
            if isinstance(value, str) and len(secret) >= MIN_SECRET:
                value = value.replace(secret, HIDDEN)
        return value

    def settings(self) -> dict[str, Any]:
        """All but the key, for the record."""
        settings: dict[str, Any] = self.scrub(asdict(self) | {"base_url": self.public_url})
        return settings

    def lasting_settings(self) -> dict[str, Any]:
        return {name: value for name, value in self.settings().items() if name not in PASSING_SETTINGS}


def _is_json_object(value: object) -> bool:
    try:
        return json.dumps(value, allow_nan=False).startswith("{")
    except (TypeError, ValueError, RecursionError):
        return False
