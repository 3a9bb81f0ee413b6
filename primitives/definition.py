"""This module turns a typed function into a primitive, which is a function that policy code may call.

Policy code is untrusted, usually a language model's, and runs in a sandbox. The primitive runs in this process, the
host, so its arguments are checked first, by their annotations. An argument that is annotated as an `Arm`, a `Camera` or
a `Session` (the episode's shared state) is a handle: the policy does not pass it, and the host fills it in. The policy
only chooses which arm or camera, with an added argument `arm=` or `camera=`.
"""

import inspect
import keyword
import typing
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from inspect import Parameter
from typing import Any, Generic, ParamSpec, TypeVar, overload

from capgym.errors import InputError
from capgym.primitives.arguments import Converter, MismatchError, converter_for
from capgym.primitives.arm import Arm
from capgym.primitives.camera import Camera
from capgym.primitives.pixels import PixelConvention
from capgym.primitives.reasons import CallError
from capgym.primitives.results import short_text
from capgym.primitives.session import Session

P = ParamSpec("P")
R = TypeVar("R")

MAX_QUOTED_LENGTH = 200
"""An error quotes at most this many characters of what the policy passed."""


@dataclass(frozen=True)
class _Selector:
    """This describes the argument by which the policy chooses a handle of one type."""

    handle_type: type
    name: str
    default: Any
    annotation: Any


_SELECTORS = (_Selector(Arm, "arm", 0, int), _Selector(Camera, "camera", None, str | None))


class Primitive(Generic[P, R]):
    """This is a function that policy code may call through `invoke`. Other primitives may call it directly.

    Attributes:
        function: The function that runs in the host.
        external: Whether its answer may not repeat, so that a replay of a saved episode has to use the recorded one.
        name: The name by which the policy calls it.
        doc: Its docstring, which goes into the policy's prompt.
    """

    def __init__(self, function: Callable[P, R], external: bool = False) -> None:
        self.function = function
        self.external = external
        self.name: str = function.__name__
        self.doc = inspect.getdoc(function) or ""
        if not self.name.isidentifier() or keyword.iskeyword(self.name) or not self.doc:
            raise InputError(f"The primitive {self.name} needs a name and a docstring, which is its manual.")
        # Both of these are keyed by the argument's name, and are filled as the signature is read.
        self._handle_types: dict[str, Any] = {}
        self._converters: dict[str, Converter] = {}
        self._signature = self._read_signature()
        self._known_signatures: dict[tuple[bool, bool], tuple[inspect.Signature, inspect.Signature]] = {}

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        """Call the function as it is written, with its handles and with no checks."""
        return self.function(*args, **kwargs)

    def signature(self, pixels: PixelConvention, *, one_arm: bool = False) -> inspect.Signature:
        """Return the signature as the policy's prompt shows it.

        Args:
            pixels: How the policy writes pixels. If it puts v first, neighbouring arguments `u` and `v` change places.
            one_arm: Whether the robot has only one arm, so that there is no `arm` to choose.
        """
        parameters = list(self._signature.parameters.values())
        names = [parameter.name for parameter in parameters]
        if pixels.v_first and "u" in names:
            u_index = names.index("u")
            pair = slice(u_index, u_index + 2)
            if names[pair] == ["u", "v"]:
                parameters[pair] = reversed(parameters[pair])
        if one_arm and self.takes(Arm):
            del parameters[names.index("arm")]
        return inspect.Signature(parameters)

    def invoke(self, session: Session, args: Sequence[Any], kwargs: Mapping[str, Any]) -> R:
        """Check the policy's arguments, add the handles and call the function. An InputError names what was wrong."""
        values = self._checked_arguments(session, args, kwargs)
        handle_of_type: dict[Any, Any] = {Session: session}
        if self.takes(Arm):
            handle_of_type[Arm] = session.arm(values.pop("arm"))
        if self.takes(Camera):
            handle_of_type[Camera] = session.camera(values.pop("camera"))
        handles = {name: handle_of_type[handle_type] for name, handle_type in self._handle_types.items()}
        function: Callable[..., R] = self.function
        return function(**values, **handles)

    def takes(self, handle_type: type) -> bool:
        """Return whether the function has a handle of this type among its arguments."""
        return handle_type in self._handle_types.values()

    def _signatures_for(self, pixels: PixelConvention, one_arm: bool) -> tuple[inspect.Signature, inspect.Signature]:
        """Return the signature that the prompt shows, and the one that a call has to match."""
        key = (pixels.v_first, one_arm)
        if key not in self._known_signatures:
            shown = self.signature(pixels, one_arm=one_arm)
            accepted = shown
            if self.takes(Arm) and "arm" not in shown.parameters:
                # Code may still name the only arm. It comes last, so that it takes the place of nothing that is shown.
                parameters = [*shown.parameters.values(), self._signature.parameters["arm"]]
                accepted = shown.replace(parameters=sorted(parameters, key=lambda parameter: parameter.kind))
            self._known_signatures[key] = (shown, accepted)
        return self._known_signatures[key]

    def _checked_arguments(self, session: Session, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """Return the policy's arguments by name, with the defaults filled in, each converted as it is annotated."""
        shown, accepted = self._signatures_for(session.pixels, one_arm=len(session.arms) == 1)
        try:
            bound = accepted.bind(*args, **kwargs)
        except TypeError as error:
            raise CallError(f"{str(error)[:MAX_QUOTED_LENGTH]}. It takes {self.name}{shown}.") from None
        bound.apply_defaults()

        values: dict[str, Any] = {}
        for name, value in bound.arguments.items():
            if value is None and accepted.parameters[name].default is None:
                values[name] = None
                continue
            try:
                values[name] = self._converters[name](value)
            except MismatchError as expected:
                raise CallError(f"{name} must be {expected}, got {short_text(value)[:MAX_QUOTED_LENGTH]}.") from None
        return values

    def _read_signature(self) -> inspect.Signature:
        """Note the function's handles and converters, and return the signature that is left for the policy."""
        hints = typing.get_type_hints(self.function, include_extras=True)
        exposed = []
        for name, parameter in inspect.signature(self.function).parameters.items():
            annotation = hints.get(name, Any)
            if parameter.kind not in (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY):
                raise InputError(f"The primitive {self.name} may have only named arguments, not {parameter}.")
            if annotation in (Arm, Camera, Session):
                self._handle_types[name] = annotation
                continue
            try:
                self._converters[name] = converter_for(annotation)
            except TypeError as error:
                raise InputError(f"The primitive {self.name}, argument {name}: {error}.") from None
            exposed.append(parameter.replace(annotation=Parameter.empty))

        for selector in _SELECTORS:
            if self.takes(selector.handle_type):
                # It comes after the last argument that has a position, unless all are keyword-only.
                kind = exposed[0].kind if exposed else Parameter.POSITIONAL_OR_KEYWORD
                index = sum(parameter.kind == kind for parameter in exposed)
                exposed.insert(index, Parameter(selector.name, kind, default=selector.default))
                self._converters[selector.name] = converter_for(selector.annotation)
        return inspect.Signature(exposed)


@overload
def primitive(function: Callable[P, R], /) -> Primitive[P, R]: ...
@overload
def primitive(*, external: bool) -> Callable[[Callable[P, R]], Primitive[P, R]]: ...
def primitive(
    function: Callable[P, R] | None = None, /, *, external: bool = False
) -> Primitive[P, R] | Callable[[Callable[P, R]], Primitive[P, R]]:
    """Make a function a primitive. Its annotations check the arguments, and its docstring goes into the prompt.

    `external=True` marks one that moves nothing and whose answer may not repeat, such as a question to a model. A
    replay then uses the recorded answer.
    """
    if function is None:
        return lambda function: Primitive(function, external)
    return Primitive(function)
