"""The one error that is the user's to fix."""


class InputError(ValueError):
    """Its message names the cause and what to do, so widgets and commands show it without a traceback."""
