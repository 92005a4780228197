"""cmdstanpy's call that compiles a program. It runs in a worker, so this module imports little."""

from pathlib import Path


def compile_program(file: Path, optimise: bool, threads: bool) -> str:
    """Build an executable beside `file`. Returns the output of a failed build, or else ""."""
    import cmdstanpy

    stanc, cpp = {"O1": True} if optimise else {}, {"STAN_THREADS": "true"} if threads else {}
    try:
        cmdstanpy.compile_stan_file(file, stanc_options=stanc, cpp_options=cpp)
    except ValueError as error:
        return str(error) or "make failed"
    return ""
