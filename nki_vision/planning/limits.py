"""How large one launch may be."""

# Whole graphs of 0.7 million instructions take 6 to 9 minutes and up to 24 GB to compile.
MAX_INSTRUCTIONS = 1_000_000


class SizeLimitError(ValueError):
    """A valid call that is too large for one launch. No other planning error may fall back."""


def check_instructions(count: float) -> None:
    """Refuse a launch that would unroll into more instructions than a compiler should be given."""
    if count > MAX_INSTRUCTIONS:
        raise SizeLimitError(
            f"this call needs about {count:,.0f} instructions, and one launch is limited to "
            f"{MAX_INSTRUCTIONS:,}; split the batch or the channels over several calls."
        )
