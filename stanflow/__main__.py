"""`python -m stanflow` is the `stanflow` command."""

from stanflow.cli import main

if __name__ == "__main__":
    main()
