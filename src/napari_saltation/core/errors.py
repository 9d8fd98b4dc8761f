"""The one error that is the user's to fix."""


class InputError(ValueError):
    """An input that cannot be used. Its message names the cause and what to do.

    Widgets and commands show the message without a traceback.

    Examples
    --------
    >>> try:
    ...     ns.detect(np.zeros((64, 64)))
    ... except ns.InputError as error:
    ...     print(error)
    This is a single image. Motion needs a stack of frames: open the whole movie.
    """
