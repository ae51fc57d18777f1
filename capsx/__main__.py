"""`python -m capsx`."""

from capsx.cli.main import main

if __name__ == "__main__":
    main()
