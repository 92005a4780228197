"""A program evaluated by stanli, through the BridgeStan C interface. This runs in its worker."""

import base64
import ctypes
import functools
import itertools
import math
import re
from collections.abc import Callable, Sequence

import numpy as np

from stanflow.arrays import Array
from stanflow.engines.columns import Shapes, shapes_of
from stanflow.engines.workers.serving import notify
from stanflow.errors import DataError, EngineError, ProgramError, StanflowError

_BLOCK_VALUES = 100_000

_notices: list[str] | None = None


class CannotRunError(EngineError):
    """stanli cannot run the program, though it may be valid Stan."""

    def __str__(self) -> str:
        return f"stanli cannot run this program: {self.args[0]}. Use the CmdStan engine."


@functools.lru_cache(maxsize=64)
def translate(code: str) -> str:
    """stanc's intermediate form of `code`."""
    import stanli

    try:
        return _with_declared_names(str(stanli.stan_to_mir(code)))
    except RuntimeError as error:
        raise ProgramError(str(error).strip()) from None


def _with_declared_names(translation: str) -> str:
    """Undo stanc's renaming of what C++ reserves, such as `new`, which stanli then cannot find.

    A translation is a tag and base64. In that, each string follows its length, in four bytes.
    """
    tag, _, encoded = translation.partition(":")
    plain = re.sub(
        rb"(?s)(.)\0\0\0_stan_",
        lambda match: (match[1][0] - len("_stan_")).to_bytes(4, "little"),
        base64.b64decode(encoded),
    )
    return f"{tag}:{base64.b64encode(plain).decode()}"


def validate(code: str) -> None:
    """Raise ProgramError with stanc's own message unless Stan accepts `code`."""
    translate(code)


@ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int)  # type: ignore[untyped-decorator]
def _on_print(text: int, length: int) -> None:
    """Keep stanli's notices while a model is built; drop the output of `print` otherwise."""
    if _notices is not None:
        _notices.append(ctypes.string_at(text, length).decode(errors="replace"))


@functools.cache
def library() -> ctypes.CDLL:
    """stanli's C library, with printing off. BridgeStan's wrapper would cost 5 µs a call."""
    import bridgestan.compile
    import stanli

    bridgestan.compile.WINDOWS_PATH_SET = True  # or it downloads its source to look for a DLL
    empty = stanli.bridgestan_model(mir=translate(""), capture_stan_prints=False)
    loaded = ctypes.CDLL(empty.lib_path)
    address, flag = ctypes.c_void_p, ctypes.c_bool
    loaded.bs_log_density.argtypes = [address, flag, flag, *[address] * 3]
    loaded.bs_log_density_gradient.argtypes = [address, flag, flag, *[address] * 4]
    loaded.bs_param_constrain.argtypes = [address, flag, flag, *[address] * 4]
    loaded.bs_param_unconstrain.argtypes = [address] * 4
    loaded.bs_param_names.argtypes = [address, flag, flag]
    loaded.bs_param_names.restype = ctypes.c_char_p
    loaded.bs_set_print_callback(_on_print, None)
    return loaded


def reason(error: object) -> str:
    """stanli's message without its internal prefixes and syntax trees."""
    return re.sub(r"stanli[\w ]*: ", "", str(error)).split(" | in: ")[0].strip()


def refusal(error: Exception) -> StanflowError:
    """The error for a model that stanli could not build: bad data, or an unsupported feature."""
    text = str(error)
    is_from_stan = not text.startswith("stanli") or re.search(
        "MIR check|unknown data variable|out of bounds|extent|must match", text
    )
    if is_from_stan and "unsupported" not in text:
        return DataError(f"Stan rejects the data: {reason(error)}")
    return CannotRunError(reason(error))


def output_fault(notice: str) -> str:
    """Why outputs are missing or wrong, according to stanli's `notice`, or "" if they are not."""
    if match := re.search(r"every probe point \((.*)\), so transformed", notice, re.DOTALL):
        return reason(match[1])
    return "it has no complex numbers or tuples" if re.search("SComplex|STuple", notice) else ""


class Interpreter:
    """One stanli model."""

    def __init__(self, code: str, data: str, seed: int) -> None:
        global _notices
        import stanli

        self._library = library()
        _notices = notices = list[str]()
        try:
            self._handle = stanli.bridgestan_model(
                mir=translate(code), data=data, seed=seed, capture_stan_prints=False
            )
        except RuntimeError as error:
            raise refusal(error) from None
        finally:
            _notices = None
        self._output_fault = output_fault("".join(notices))
        self.size: int = self._handle.param_unc_num()
        self._model = self._handle.model
        self._point, self._gradient = np.empty(self.size), np.empty(self.size)
        self._value = ctypes.c_double()
        self._addresses = (self._point.ctypes.data, ctypes.addressof(self._value))
        self._gradient_address = self._gradient.ctypes.data

    def describe(self) -> tuple[int, str, dict[tuple[bool, bool], int]]:
        """The number of parameters, any output fault, and the widths of `constrain`'s rows."""
        choices = itertools.product((False, True), repeat=2)
        widths = {(t, g): self._handle.param_num(include_tp=t, include_gq=g) for t, g in choices}
        return self.size, self._output_fault, widths

    def shapes(self, transformed: bool, generated: bool) -> Shapes:
        return shapes_of(self._library.bs_param_names(self._model, transformed, generated).decode())

    def positions(self) -> dict[str, list[int]]:
        """Where each parameter lies in an unconstrained point."""
        positions: dict[str, list[int]] = {}
        for k, name in enumerate(self._handle.param_unc_names()):
            positions.setdefault(name.partition(".")[0], []).append(k)
        return positions

    def log_density(self, point: Array) -> float:
        self._point[:] = point
        failed = self._library.bs_log_density(self._model, True, True, *self._addresses, None)
        value = self._value.value
        return -math.inf if failed or value != value else value

    def log_density_gradient(self, point: Array) -> tuple[float, Array]:
        self._point[:] = point
        failed = self._library.bs_log_density_gradient(
            self._model, True, True, *self._addresses, self._gradient_address, None
        )
        value = self._value.value
        if failed or value != value:
            return -math.inf, np.full(self.size, np.nan)
        return value, self._gradient.copy()

    def log_densities(self, points: Array) -> Array:
        return np.array([self.log_density(point) for point in points], dtype=float)

    def log_densities_and_gradients(self, points: Array) -> tuple[Array, Array]:
        values, gradients = np.empty(len(points)), np.empty((len(points), self.size))
        for k, point in enumerate(points):
            values[k], gradients[k] = self.log_density_gradient(point)
        return values, gradients

    def unconstrain(self, rows: Array) -> Array:
        rows, points = np.ascontiguousarray(rows), np.empty((len(rows), self.size))
        for s, (row, point) in enumerate(zip(_addresses(rows), _addresses(points), strict=True)):
            if self._library.bs_param_unconstrain(self._model, row, point, None):
                points[s] = np.nan
        return points

    def constrain(
        self,
        points: Array,
        transformed: bool,
        generated: bool,
        seeds: Sequence[int],
        deliver: Callable[[tuple[int, Array]], None] = notify,
    ) -> dict[int, str]:
        """Deliver a row of outputs for each point, and return the failures by row.

        There is one seed, or one for each row. Rows go a block at a time, with the number of the
        first, so that the parent stores one block while the next is made.
        """
        columns = self._handle.param_num(include_tp=transformed, include_gq=generated)
        block = np.empty((min(len(points), 1 + _BLOCK_VALUES // max(columns, 1)), columns))
        points, rows, failures = np.ascontiguousarray(points), _addresses(block), {}
        error, rng = ctypes.c_char_p(), self._handle.new_rng(1)
        constrain = functools.partial(self._library.bs_param_constrain, self._model)
        for s, point in enumerate(_addresses(points)):
            k = s % len(block)
            if s < len(seeds):
                rng = self._handle.new_rng(seeds[s])
            if constrain(transformed, generated, point, rows[k], rng.ptr, ctypes.addressof(error)):
                block[k] = np.nan
                failures[s] = reason((error.value or b"").decode(errors="replace"))
                self._library.bs_free_error_msg(error)
            if k + 1 == len(block) or s + 1 == len(points):
                deliver((s - k, block[: k + 1]))
        return failures


def _addresses(rows: Array) -> list[int]:
    start, step = rows.ctypes.data, rows.shape[1] * rows.itemsize
    return [start + s * step for s in range(len(rows))]
