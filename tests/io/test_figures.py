import pytest
from matplotlib.figure import Figure

from napari_saltation import InputError
from napari_saltation.io.figures import paper_style, save_figure


def test_figures_save_with_editable_text(tmp_path):
    with paper_style():
        figure = Figure((2, 2))
        figure.subplots().set_xlabel("Lift-off speed")
    save_figure(figure, tmp_path / "a.svg")
    save_figure(figure, tmp_path / "a.PNG")
    assert ">Lift-off speed</text>" in (tmp_path / "a.svg").read_text("utf-8")
    assert (tmp_path / "a.PNG").read_bytes().startswith(b"\x89PNG")
    with pytest.raises(InputError, match=r"\.png, \.svg"):
        save_figure(figure, tmp_path / "a.doc")
