"""`python -m stmjax` is the command line."""

from stmjax.cli import main

if __name__ == "__main__":
    main()
