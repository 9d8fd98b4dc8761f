"""Hops, collisions and profiles, against cases worked by hand and against the simulator."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import napari_saltation as ns
from napari_saltation.core import parabolas
from napari_saltation.grains.analysis import plots
from napari_saltation.grains.analysis.saltation import saltation
from napari_saltation.io.figures import save_figure
from napari_saltation.samples.sand import Sand, fly

G, FPS, PIXEL, BED = 9.81, 1000.0, 1e-4, 300.0
KNOWN = {"fps": FPS, "pixel_size": PIXEL, "bed": BED}


def hop(track_id, u, w, time=0.0103, position=0.002):
    """A flight in a vacuum, sampled while it is in the air, as metres along and up."""
    frame = np.arange(np.ceil(time * FPS), (time + 2 * w / G) * FPS).astype(int)
    t = frame / FPS - time
    along, up = position + u * t, w * t - G * t**2 / 2
    return pd.DataFrame({"track_id": track_id, "frame": frame, "y": BED - up / PIXEL, "x": along / PIXEL})


@pytest.fixture(scope="module")
def simulated():
    scene = Sand(60, frames=2000)
    truth = fly(scene, np.random.default_rng(3))
    seen = truth[(truth.light > 30) & truth.x.between(0, 511) & truth.y.between(0, scene.bed_row - 3)]
    tracks = seen[["track_id", "frame", "y", "x"]].copy()
    tracks[["y", "x"]] += np.random.default_rng(0).normal(0, 0.15, (len(tracks), 2))
    tracks.attrs = {"calibration": scene.calibration.model_dump(), "bed": scene.bed_row}
    return saltation(tracks, grain_diameter=175e-6), truth.groupby("track_id").first()


@given(st.floats(-15, 15), st.floats(0.5, 2), st.booleans(), st.booleans())
def test_a_hop_is_the_same_on_any_slope_with_any_pixels_and_wind(slope, stretch, mirrored, drawn_backward):
    flat, turn = hop(5, 0.8, 0.4), np.exp(1j * np.radians(slope))

    def filmed(y, x):
        at = ((-1 if mirrored else 1) * x + 1j * (y - BED)) * turn
        return at.imag / stretch + 900, at.real + 900

    y, x = filmed(flat.y.to_numpy(), flat.x.to_numpy())
    bed = [filmed(BED, 0), filmed(BED, 100)][:: -1 if drawn_backward else 1]
    found = ns.hops(flat.assign(y=y, x=x), fps=FPS, pixel_size=(stretch * PIXEL, PIXEL), bed=bed).iloc[0]
    expected = {
        "track_id": 5,
        "hop_height_m": 0.4**2 / (2 * G),
        "hop_length_m": 0.64 / G,
        "hop_duration_s": 0.8 / G,
    }
    for end in ("liftoff", "impact"):
        expected |= {f"{end}_speed_m_s": np.hypot(0.8, 0.4), f"{end}_angle_deg": np.degrees(np.arctan(0.5))}
    assert found[list(expected)].to_dict() == pytest.approx(expected, rel=1e-5)


def test_a_grain_thrown_upwind_leaves_at_over_90_degrees():
    tracks = pd.concat([hop(0, 2, 0.3), hop(1, -0.3, 0.3)])
    assert ns.hops(tracks, **KNOWN).liftoff_angle_deg[1] == pytest.approx(135)
    assert ns.hops(tracks, **KNOWN, downwind="left").liftoff_angle_deg[1] == pytest.approx(45)


def test_what_was_not_filmed_stays_empty():
    parts = [hop(i, 0.8, 0.4).iloc[rows] for i, rows in enumerate([np.s_[:30], np.s_[20:60], np.s_[50:]])]
    found = ns.hops(pd.concat(parts), **KNOWN).notna()
    assert found.liftoff_speed_m_s.to_list() == [True, False, False]
    assert found.hop_height_m.to_list() == [False, True, False]
    assert found.impact_angle_deg.to_list() == [False, False, True]
    assert not found[["hop_length_m", "hop_duration_s"]].any(axis=None)


@pytest.mark.parametrize("speed", [0, 3])
def test_grains_that_lie_or_roll_on_the_bed_make_no_hops(speed):
    track, frame = np.divmod(np.arange(4000), 40)
    y, x = np.random.default_rng(0).normal(0, 0.15, (2, 4000))
    tracks = pd.DataFrame({"track_id": track, "frame": frame, "y": BED - 1.5 + y, "x": x + speed * frame})
    assert ns.hops(tracks, **KNOWN).filter(regex="^(liftoff|impact|hop)_").isna().all(axis=None)


def test_a_track_that_runs_through_a_bounce_is_not_measured_as_one_hop():
    tracks = pd.concat([hop(0, 0.8, 0.4), hop(0, 0.5, 0.3, 0.0103 + 0.8 / G, 0.002 + 0.64 / G)])
    assert ns.hops(tracks, **KNOWN).filter(like="hop_").isna().all(axis=None)


@pytest.mark.parametrize(("left_out", "named"), [("fps", "frame rate"), ("pixel_size", "pixel size"), ("bed", "bed")])
def test_no_calibration_is_assumed(left_out, named):
    with pytest.raises(ns.InputError, match=named):
        ns.hops(hop(0, 1, 0.3), **KNOWN | {left_out: None})


@pytest.mark.parametrize(
    ("tracks", "changes", "message"),
    [
        (hop(0, 1, 0.3).drop(columns="track_id"), {}, "Link the grains"),
        (pd.concat([hop(4, 1, 0.3)] * 2), {}, "Track 4 has two points in frame"),
        (hop(0, 1, 0.3), {"pixel_size": 76}, "in metres"),
        (hop(0, 1, 0.3), {"pixel_size": 0.076}, "in metres"),
        (hop(0, 1, 0.3), {"grain_diameter": 0.25}, "diameter is in metres"),
        (hop(0, 1, 0.3), {"sheet_thickness": 0.8}, "thickness is in metres"),
        (hop(0, 1, 0.3), {"grain_diameter": 0.05}, "diameter is in metres"),
    ],
)
def test_bad_input_is_named(tracks, changes, message):
    with pytest.raises(ns.InputError, match=message):
        ns.hops(tracks, **KNOWN | changes)


@pytest.mark.parametrize("rows", [0, 1, 3, 8])
def test_too_little_to_measure_still_gives_tables_and_plots(rows):
    result = saltation(hop(0, 1, 0.3)[:rows], **KNOWN)
    assert (len(result.hops), len(result.collisions)) == (rows >= 3, 0)
    assert len(result.figures()) == 8


def test_a_splash_is_paired_and_vertical_restitution_may_pass_one():
    time, position = 0.0103 + 0.4 / G, 0.002 + 2 * 0.4 / G
    leaving = [
        hop(1, 1, 0.5, time, position),
        hop(2, 0.2, 0.2, time, position + 4e-4),
        hop(3, -0.1, 0.2, time, position - 3e-4),
    ]
    unrelated = [hop(4, 1, 0.5, time, position + 0.01), hop(5, 1, 0.5, time + 0.01, position)]
    found = ns.collisions(pd.concat([hop(0, 2, 0.2), *leaving, *unrelated]), **KNOWN, grain_diameter=2e-4)
    found = found.set_index("track_id")
    names = ["rebound_track_id", "restitution", "restitution_horizontal", "restitution_vertical", "ejecta"]
    assert found.loc[0, names].to_list() == pytest.approx([1, np.sqrt(1.25 / 4.04), 0.5, 2.5, 2])
    assert found.drop(0).restitution.isna().all()


def test_a_collision_that_repeats_is_not_taken_for_chance():
    once = pd.concat([hop(0, 2, 0.2), hop(1, 1, 0.3, 0.0103 + 0.4 / G, 0.002 + 0.8 / G)])
    tracks = pd.concat(once.assign(track_id=once.track_id + 2 * i, frame=once.frame + 200 * i) for i in range(4))
    tracks.attrs["movie"] = {"frames": 800, "height": 310, "width": 2000}
    assert ns.collisions(tracks, **KNOWN).restitution.count() == 4


def test_ends_match_the_simulator_without_bias_from_drag(simulated):
    result, truth = simulated
    hops = result.hops.set_index("track_id")
    for end in ("liftoff", "impact"):
        error = (hops[f"{end}_speed_m_s"] / truth[f"{end}_speed"] - 1).dropna()
        assert len(error) > 100
        assert abs(error.median()) < 0.01
        assert error.abs().median() < 0.015
        assert (hops[f"{end}_angle_deg"] - truth[f"{end}_angle"]).abs().median() < 0.7


def test_restitution_matches_the_simulator(simulated):
    result, truth = simulated
    paired = result.collisions.dropna(subset="restitution")
    true = (truth.liftoff_speed / truth.impact_speed.reindex(truth.parent).to_numpy()).dropna()
    lifted = truth.parent[result.hops.dropna(subset="liftoff_time_s").track_id]
    assert len(paired) > 0.97 * lifted.isin(result.collisions.track_id).sum() > 150
    assert (truth.parent[paired.rebound_track_id].to_numpy() == paired.track_id).mean() > 0.9
    assert paired.restitution.mean() == pytest.approx(true.mean(), rel=0.05)
    # The simulator has no splash, so any ejected grain is a coincidence.
    assert result.collisions.expected_ejecta.mean() < 0.01


def level_flights(heights_px, velocities_px, frames=10):
    t = np.arange(frames)
    tracks = pd.concat(
        pd.DataFrame({"track_id": i, "frame": t, "y": 99.5 - height - up * t, "x": along * t + i})
        for i, (height, (along, up)) in enumerate(zip(heights_px, velocities_px, strict=True))
    )
    tracks.attrs = {"movie": {"frames": 20, "height": 100, "width": 200}, "bed": 99.5}
    return tracks


def test_profiles_match_a_case_worked_by_hand():
    # A layer is 2 mm x 20 mm x 1 mm = 4e-8 m³. Three grains are in the lowest for half of the frames.
    tracks = level_flights([5, 6, 15, 30], [(10, 1), (20, 1), (15, -1), (20, 0.5)])
    sand = {"grain_diameter": 2e-4, "grain_density": 2650, "sheet_thickness": 1e-3, "bin_height": 2e-3}
    found, mass = ns.profiles(tracks, FPS, PIXEL, **sand), 2650 * np.pi / 6 * 8e-12
    assert found.height_m.to_list() == pytest.approx([1e-3, 3e-3, 5e-3, 7e-3, 9e-3])
    assert found.concentration_per_m3.to_list() == pytest.approx([1.5 / 4e-8, 0.5 / 4e-8, 0, 0, 0])
    expected = {
        "mass_concentration_kg_m3": mass * 1.5 / 4e-8,
        "mass_flux_kg_m2_s": mass * 0.5 * (1 + 2 + 1.5) / 4e-8,
        "horizontal_mean_m_s": 1.5,
        "rising_horizontal_mean_m_s": 1.5,
        "rising_horizontal_rms_m_s": 0.5,
        "rising_vertical_mean_m_s": 0.1,
        "falling_vertical_mean_m_s": -0.1,
        "falling_points": 10,
    }
    assert found.loc[0, list(expected)].to_dict() == pytest.approx(expected)
    assert found.attrs["fit"]["transport_rate_kg_m_s"] == pytest.approx(mass * 0.5 * 6.5 / 2e-5)
    assert found.horizontal_mean_m_s[2:].isna().all()


def test_decay_heights_are_fitted_with_no_mass_assumed():
    heights = np.repeat([30, 50, 70, 90], [27, 9, 3, 1])
    tracks = level_flights(heights, [(1.5 ** (height // 20), 0) for height in heights])
    found = ns.profiles(tracks, FPS, PIXEL, bin_height=2e-3)
    assert found.attrs["fit"]["concentration_decay_height_m"] == pytest.approx(2e-3 / np.log(3))
    assert found.attrs["fit"]["flux_decay_height_m"] == pytest.approx(2e-3 / np.log(2))
    assert found[["concentration_per_m3", "mass_flux_kg_m2_s"]].isna().all(axis=None)


def test_an_even_cloud_has_an_even_profile_over_a_sloping_bed():
    y, x = np.mgrid[0:100, 0:200].reshape(2, -1).repeat(3, axis=1)
    track, frame = np.divmod(np.arange(len(y)), 3)
    tracks = pd.DataFrame({"track_id": track, "frame": frame, "y": y, "x": (x + 9 * frame) % 200})
    found = ns.profiles(tracks, FPS, PIXEL, bed=(120, 0, 83, 200), bin_height=2e-3, grain_diameter=2e-4)
    assert found.grains_per_m2[1:-1].to_numpy() == pytest.approx(1 / PIXEL**2, rel=0.01)


def test_only_the_searched_frames_and_region_count():
    tracks = level_flights([5], [(10, 1)])
    whole = ns.profiles(tracks, FPS, PIXEL, bin_height=2e-3).grains_per_m2[0]
    tracks.attrs["settings"] = {"detect": {"frames": [0, 10], "region": [0, 0, 500, 100]}}
    assert ns.profiles(tracks, FPS, PIXEL, bin_height=2e-3).grains_per_m2[0] == pytest.approx(4 * whole)


def test_plots_save_with_their_units(simulated, tmp_path):
    for name, figure in simulated[0].figures().items():
        save_figure(figure, tmp_path / f"{name}.svg")
    assert "Speed (m/s)" in (tmp_path / "ends.svg").read_text()
    decay = simulated[0].profiles.attrs["fit"]["flux_decay_height_m"]
    assert f"Decay height {1e3 * decay:.3g} mm" in (tmp_path / "concentration.svg").read_text()


def test_a_curve_shrugs_off_one_bad_point():
    t = np.arange(21.0)
    place = np.c_[3 * t - 0.1 * t**2, 5 * t]
    place[18] += 4
    fitted = parabolas.fit(t, place, np.array([0]), np.array([21]), np.array([20.0]))[0]
    assert fitted == pytest.approx(np.array([[20, 100], [-1, 5], [-0.2, 0]]), abs=0.02)


@pytest.mark.parametrize(
    ("kept", "grains", "share"),
    [((0, 100), 8, 1), ((20, 50), 8, 1), ((20, 50), 1, 0.3), ((0, 100, 4), 1, 1)],
)
def test_a_table_cut_to_some_frames_keeps_its_concentration(kept, grains, share):
    frame, grain = (each.ravel() for each in np.mgrid[slice(*kept), :grains])
    tracks = pd.DataFrame({"track_id": grain, "frame": frame, "y": 50.0, "x": frame + 10.0 * grain})
    tracks.attrs = {"movie": {"frames": 100, "height": 100, "width": 200}}
    layers = ns.profiles(tracks, 1000, 1e-3, bed=99.5, bin_height=0.1)
    assert layers["grains_per_m2"].to_list() == pytest.approx([share * grains / (0.1 * 0.2)])


@pytest.mark.parametrize("bed", [100.0, (100, 50, 100, 0)])
def test_grains_that_rest_below_the_bed_line_do_not_turn_it_over(bed):
    t = np.arange(41)
    hop = pd.DataFrame({"track_id": 0, "frame": t, "y": 100 - t * (40 - t) / 10, "x": 2.0 * t})
    tracks = pd.concat([hop, *(hop.assign(track_id=i, y=104.0, x=9.0 * i) for i in range(1, 5))])
    assert ns.hops(tracks, 1000, 1e-3, bed=bed).hop_height_m[0] == pytest.approx(0.04)
    assert ns.hops(tracks[:41].assign(y=200 - hop.y), 1000, 1e-3, bed=bed).hop_height_m[0] == pytest.approx(0.04)


@pytest.mark.parametrize("fps", [1 / 3000, "3000"])
def test_what_is_no_frame_rate_is_refused(fps):
    with pytest.raises(ns.InputError, match="frames a second"):
        ns.hops(np.zeros((0, 4)), fps, 76e-6, bed=100)


def test_tracks_may_be_indexed_by_track_and_frame():
    tracks = level_flights([5, 6], [(10, 1), (20, 1)])
    indexed = ns.hops(tracks.set_index(["track_id", "frame"]), FPS, np.array(PIXEL))
    pd.testing.assert_frame_equal(indexed, ns.hops(tracks, FPS, PIXEL))


def test_a_histogram_leaves_outliers_off_its_axis_and_counts_them():
    heights = np.r_[np.linspace(1e-4, 9e-3, 999), 5.0]
    axes = plots.plot_hops(
        pd.DataFrame(dict.fromkeys(["hop_height_m", "hop_length_m", "hop_duration_s"], heights))
    ).axes[0]
    assert axes.patches[0].get_data().values.sum() == 999
    assert axes.get_legend().get_texts()[0].get_text() == "Filmed (n = 1,000,\n1 off the axis)"
