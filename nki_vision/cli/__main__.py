"""`python -m nki_vision.cli`."""

from nki_vision.cli import main

if __name__ == "__main__":
    main()
