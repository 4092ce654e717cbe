"""`python -m pydcrf` is the `pydcrf` command."""

from pydcrf.cli import main

if __name__ == "__main__":
    main(prog_name="pydcrf")
