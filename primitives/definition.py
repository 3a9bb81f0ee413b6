"""Turning a typed function into a primitive."""

import inspect
import keyword
import typing
from collections.abc import Callable, Mapping, Sequence
from inspect import Parameter
from typing import Any, Generic, ParamSpec, TypeVar, overload

from capgym.errors import InputError
from capgym.primitives.arguments import Converter, MismatchError, converter
from capgym.primitives.arm import Arm
from capgym.primitives.camera import Camera
from capgym.primitives.pixels import PixelConvention
from capgym.primitives.reasons import CallError
from capgym.primitives.results import short_text
from capgym.primitives.session import Session

P = ParamSpec("P")
R = TypeVar("R")

# For each kind of handle: the argument by which the policy chooses one, its default and its type.
_SELECTORS: dict[Any, tuple[str, Any, Any]] = {Arm: ("arm", 0, int), Camera: ("camera", None, str | None)}


class Primitive(Generic[P, R]):
    """A function that policy code may call. It runs in the host, and stays callable from other primitives."""

    def __init__(self, function: Callable[P, R], external: bool = False) -> None:
        self.function, self.external = function, external
        self.name: str = function.__name__
        self.doc = inspect.getdoc(function) or ""
        if not self.name.isidentifier() or keyword.iskeyword(self.name) or not self.doc:
            raise InputError(f"The primitive {self.name} needs a name and a docstring, which is its manual.")
        self._handles: dict[str, Any] = {}
        self._converters: dict[str, Converter] = {}
        self._signature = self._read_signature()

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.function(*args, **kwargs)

    def signature(self, pixels: PixelConvention, *, one_arm: bool = False) -> inspect.Signature:
        """As the manual shows it. Neighbouring arguments named u and v follow the pixel convention, and with
        `one_arm` there is no arm to choose."""
        parameters = list(self._signature.parameters.values())
        names = [parameter.name for parameter in parameters]
        if pixels.v_first and "u" in names and names[names.index("u") + 1 :][:1] == ["v"]:
            first = names.index("u")
            parameters[first : first + 2] = parameters[first + 1], parameters[first]
        if one_arm and Arm in self._handles.values():
            del parameters[names.index("arm")]
        return inspect.Signature(parameters)

    def invoke(self, session: Session, args: Sequence[Any], kwargs: Mapping[str, Any]) -> R:
        """Check the policy's arguments and call the function. InputError names what was wrong."""
        signature = shown = self.signature(session.pixels, one_arm=len(session.arms) == 1)
        if Arm in self._handles.values() and "arm" not in shown.parameters:
            # Code may still name the only arm. It comes last, so that it takes the place of nothing that is shown.
            signature = shown.replace(parameters=[*shown.parameters.values(), self._signature.parameters["arm"]])
        try:
            bound = signature.bind(*args, **kwargs)
        except TypeError as error:
            raise CallError(f"{str(error)[:200]}. It takes {self.name}{shown}.") from None
        bound.apply_defaults()
        values: dict[str, Any] = {}
        for name, value in bound.arguments.items():
            try:
                unset = value is None and signature.parameters[name].default is None
                values[name] = None if unset else self._converters[name](value)
            except MismatchError as expected:
                raise CallError(f"{name} must be {expected}, got {short_text(value)[:200]}.") from None
        handles: dict[Any, Any] = {Session: session}
        if Arm in self._handles.values():
            handles[Arm] = session.arm(values.pop("arm"))
        if Camera in self._handles.values():
            handles[Camera] = session.camera(values.pop("camera"))
        function: Callable[..., R] = self.function
        return function(**values, **{name: handles[kind] for name, kind in self._handles.items()})

    def _read_signature(self) -> inspect.Signature:
        hints = typing.get_type_hints(self.function, include_extras=True)
        exposed = []
        for name, parameter in inspect.signature(self.function).parameters.items():
            annotation = hints.get(name, Any)
            if parameter.kind not in (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY):
                raise InputError(f"The primitive {self.name} may have only named arguments, not {parameter}.")
            if annotation in (Arm, Camera, Session):
                self._handles[name] = annotation
                continue
            try:
                self._converters[name] = converter(annotation)
            except TypeError as error:
                raise InputError(f"The primitive {self.name}, argument {name}: {error}.") from None
            exposed.append(parameter.replace(annotation=Parameter.empty))
        for handle, (name, default, annotation) in _SELECTORS.items():
            if handle in self._handles.values():
                kind = exposed[-1].kind if exposed else Parameter.POSITIONAL_OR_KEYWORD
                exposed.append(Parameter(name, kind, default=default))
                self._converters[name] = converter(annotation)
        return inspect.Signature(exposed)


@overload
def primitive(function: Callable[P, R], /) -> Primitive[P, R]: ...
@overload
def primitive(*, external: bool) -> Callable[[Callable[P, R]], Primitive[P, R]]: ...
def primitive(
    function: Callable[P, R] | None = None, /, *, external: bool = False
) -> Primitive[P, R] | Callable[[Callable[P, R]], Primitive[P, R]]:
    """Make a function a primitive. Its annotations check the arguments, and its docstring is its manual.

    `external=True` marks one that moves nothing and whose answer may not repeat, such as a question to
    a model. A replay then uses the recorded answer.
    """
    if function is None:
        return lambda function: Primitive(function, external)
    return Primitive(function)
