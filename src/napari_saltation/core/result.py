"""The one shape of every result: tables, figures and a summary."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

import pandas as pd

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Result(ABC):
    """What an analysis returns. Widgets and commands show and save any result through these three methods.

    Examples
    --------
    >>> result = ns.saltation(ns.link(ns.detect(sand_movie())), fps=3000, pixel_size=76e-6)
    >>> isinstance(result, ns.Result), "hops" in result.tables()
    (True, True)
    """

    def tables(self) -> dict[str, pd.DataFrame]:
        """Collect the result's tables.

        Returns
        -------
        dict of str to DataFrame
            Each table under the name of its attribute.
        """
        return {name: table for name, table in vars(self).items() if isinstance(table, pd.DataFrame)}

    def figures(self) -> "dict[str, Figure]":
        """Draw the result's plots afresh.

        Returns
        -------
        dict of str to Figure
            Matplotlib figures, which `savefig` saves.
        """
        return {}

    @abstractmethod
    def summary(self) -> str:
        """Describe the result in words.

        Returns
        -------
        str
            A sentence or two.
        """
