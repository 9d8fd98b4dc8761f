"""The numbers of a paper, against simulated experiments whose true numbers are known."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import napari_saltation as ns
from napari_saltation.core.motion import classify_motion
from napari_saltation.grains.analysis import batches
from napari_saltation.samples.sand import Sand, fly

G, FPS, PIXEL, BED, WIDTH = 9.81, 2000.0, 1e-4, 300.0, 600
SAND = {"fps": FPS, "pixel_size": PIXEL, "grain_diameter": 2e-4, "grain_density": 2650, "sheet_thickness": 1e-3}
MASS = 2650 * np.pi / 6 * 2e-4**3


def filmed(launches, frames, bed=BED, noise=0.1):
    """Flights in a vacuum from rows of time, along, up, u and w, as tracks in a view 600 px wide."""
    time, along, up, u, w = np.asarray(launches).T
    steps = np.ceil((w + np.sqrt(w**2 + 2 * G * (up + 2e-3))) / G * FPS).astype(int)
    track = np.repeat(np.arange(len(time)), steps)
    frame = np.ceil(time * FPS).astype(int)[track] + np.arange(len(track)) - (steps.cumsum() - steps)[track]
    t = frame / FPS - time[track]
    y, x = BED - (up[track] + w[track] * t - G * t**2 / 2) / PIXEL, (along[track] + u[track] * t) / PIXEL - 0.5
    seen = (frame >= 0) & (frame < frames) & (x > -0.5) & (x < WIDTH - 0.5) & (y > 0)
    seen &= pd.Series(ns.Bed.of(bed).height(y, x, frame) < -0.01).groupby(track).cumsum().to_numpy() == 0
    seen &= ns.Bed.of(bed).height(y, x, frame) > 2
    y, x = np.array([y, x]) + np.random.default_rng(0).normal(0, noise, (2, len(y)))
    tracks = pd.DataFrame({"track_id": track, "frame": frame, "y": y, "x": x})[seen]
    return ns.Recording(shape=(frames, 320, WIDTH), bed=bed).attach(tracks)


def steady(count, frames, seed=0):
    rng = np.random.default_rng(seed)
    time, along = rng.uniform(-0.1, frames / FPS, count), rng.uniform(-0.1, WIDTH * PIXEL, count)
    return np.c_[time, along, 0 * time, rng.uniform(0.5, 1.5, count), rng.uniform(0.15, 0.4, count)]


def rows_of(tracks, **changes):
    return ns.saltation(tracks, **SAND | changes).estimates.set_index("quantity")


@pytest.fixture(scope="module")
def windy():
    scene = Sand(60, frames=1500)
    truth = fly(scene, np.random.default_rng(3))
    seen = truth[(truth.light > 30) & truth.x.between(0, 511) & truth.y.between(0, scene.bed_row - 3)]
    tracks = seen[["track_id", "frame", "y", "x"]].copy()
    tracks[["y", "x"]] += np.random.default_rng(0).normal(0, 0.15, (len(tracks), 2))
    ns.Recording(shape=(1500, *scene.shape), calibration=scene.calibration, bed=scene.bed_row).attach(tracks)
    return tracks, ns.saltation(tracks, grain_diameter=175e-6)


def test_the_wind_is_recovered_from_the_drag(windy):
    wind = windy[1].wind
    assert wind.wind_m_s.to_numpy() == pytest.approx(0.72 / 0.41 * np.log1p(wind.height_m / 1.5e-3), rel=0.03)
    assert wind.attrs["drag_law"]["miss"] < 0.02
    assert "rest on the drag law" in windy[1].summary()


def test_half_of_the_view_gives_the_same_hops_as_all_of_it(windy):
    tracks, whole = windy
    half = ns.hops(tracks[tracks.x < 256], grain_diameter=175e-6).set_index("track_id")
    landed = whole.hops.set_index("track_id").dropna(subset="hop_length_m")
    flown = half[half.hop_length_m.isna()].full_length_m.dropna()
    error = (flown / landed.hop_length_m - 1).dropna()
    assert len(error) > 15
    assert abs(error.mean()) < 0.03
    assert whole.estimates.set_index("quantity").value["hop_length_m"] > 4 * landed.hop_length_m.mean()


def test_hops_that_outrun_the_view_have_their_true_length_and_height():
    launches = steady(1500, 600)
    time, along, _, u, w = launches.T
    in_view, found = (time > 0) & (along > 0), rows_of(filmed(launches, 600)).value
    assert found["hop_length_m"] == pytest.approx((2 * u * w / G)[in_view].mean(), rel=0.02)
    assert found["hop_height_m"] == pytest.approx((w**2 / 2 / G)[in_view].mean(), rel=0.02)


def measured_rate(tracks, **changes):
    result = ns.saltation(tracks, **SAND | changes)
    return result.estimates.set_index("quantity").value["transport_rate_kg_m_s"], result


@pytest.fixture(scope="module")
def flow():
    tracks = filmed(steady(6000, 500), 500)
    return tracks, *measured_rate(tracks)


def test_an_even_flow_has_no_blind_strip(flow):
    assert "unseen at" not in flow[2].summary()


@settings(max_examples=5)
@given(st.integers(0, 180), st.integers(400, WIDTH), st.booleans())
def test_a_sheet_that_is_narrower_than_the_view_gives_the_flux_within_it(flow, left, right, soft):
    tracks, whole, _ = flow
    edge = np.random.default_rng(0).uniform(-30, 30, tracks.track_id.max() + 1)[tracks.track_id] * soft
    rate, _ = measured_rate(tracks[tracks.x.between(left + edge, right - edge)])
    assert rate == pytest.approx(whole, rel=0.05)


@pytest.mark.parametrize("bridged", [False, True])
def test_a_post_is_left_out_and_named(flow, bridged):
    tracks, whole, _ = flow
    hidden = tracks.x.between(300, 400)
    rate, cut = measured_rate(tracks.assign(bridged=hidden) if bridged else tracks[~hidden])
    assert rate == pytest.approx(whole, rel=0.03)
    assert "Grains go unseen at 300–40" in cut.summary()


def test_places_still_count_from_the_edge_of_the_image(flow):
    tracks, _, result = flow
    cut = measured_rate(tracks[tracks.x > 200])[1].points.merge(result.points, on=["track_id", "frame"])
    np.testing.assert_allclose(cut.position_m_x, cut.position_m_y)


def test_sand_that_lands_within_the_view_is_no_sign_of_a_blind_strip():
    launches = steady(3000, 500)
    launches[:, 1], launches[:, 3] = 0.01 + launches[:, 1] % 0.01, 0.2
    assert "unseen at" not in measured_rate(filmed(launches, 500))[1].summary()


def test_flights_too_brief_to_be_trajectories_are_allowed_for():
    launches = steady(6000, 1600)
    launches[:, 4] = np.random.default_rng(1).uniform(0.02, 0.3, len(launches))
    tracks = filmed(launches, 1600)
    slow = tracks[tracks.frame % 10 == 0].assign(ridge_px=3.0)
    recording = ns.Recording.of(slow).with_settings("link", ns.LinkSettings())
    long = slow.groupby("track_id").frame.transform("size") >= 5
    rate, _ = measured_rate(slow[long], recording=recording, near_bed=1)
    assert long.mean() < 0.88
    assert rate == pytest.approx(measured_rate(tracks.assign(ridge_px=3.0), near_bed=1)[0], rel=0.04)


def test_ends_behind_a_sill_are_measured_and_the_sill_is_named(flow):
    tracks, _, whole = flow
    result = measured_rate(tracks[tracks.y < BED - 12].assign(ridge_px=3.0))[1]
    both = result.hops.merge(whole.hops, on="track_id").dropna(subset="liftoff_speed_m_s_y")
    assert both.liftoff_speed_m_s_x.notna().mean() > 0.85
    assert (both.liftoff_speed_m_s_x / both.liftoff_speed_m_s_y).mean() == pytest.approx(1, abs=0.01)
    assert "The lowest 12 px above the bed are hidden" in result.summary()


def test_many_detections_in_no_trajectory_are_named(flow):
    tracks = flow[0]
    result = measured_rate(tracks.assign(in_trajectory=tracks.track_id % 2 == 0))[1]
    assert "of the detections are in no trajectory" in result.summary()
    assert "in no trajectory" not in flow[2].summary()


def test_no_hop_length_is_given_if_the_grains_obey_no_drag_law():
    tracks = filmed(steady(400, 400), 400)
    tracks["x"] += 40 * np.sin(tracks.frame / 8 + tracks.track_id)
    result = ns.saltation(tracks, **SAND)
    assert np.isnan(result.estimates.set_index("quantity").value["hop_length_m"])
    assert "Hop length is unknown" in result.summary()


@pytest.mark.parametrize("ejecting", [0, 1.0])
def test_a_crowded_splash_is_counted_without_its_chance_neighbours(ejecting):
    rng, first = np.random.default_rng(1), steady(5000, 500)
    landed = first + 2 * first[:, 4:] / G * np.c_[np.ones(5000), first[:, 3], np.zeros((5000, 3))]
    speed = np.hypot(*first[:, 3:].T)
    bounced = np.flatnonzero(rng.random(5000) < 0.6)
    ejected = np.repeat(np.arange(5000), rng.poisson(ejecting * np.maximum(speed - 0.8, 0)))
    rebounds, ejecta = landed[bounced], landed[ejected]
    rebounds[:, 3:] = (speed[bounced] * rng.normal(0.55, 0.08, len(bounced)))[:, None] * (0.8, 0.6)
    ejecta[:, 1] += rng.normal(2e-4, 2e-4, len(ejected))
    ejecta[:, 3:] = rng.uniform((-0.05, 0.12), (0.1, 0.18), (len(ejected), 2))
    result = ns.saltation(filmed(np.r_[first, rebounds, ejecta], 500), **SAND)

    impacts, found = result.collisions.dropna(subset="ejecta").track_id, result.estimates.set_index("quantity").value
    assert found["rebound_share"] == pytest.approx(impacts.isin(bounced).mean(), abs=0.02)
    assert found["ejecta_per_impact"] == pytest.approx(np.isin(ejected, impacts).sum() / len(impacts), abs=0.015)
    assert found["restitution"] == pytest.approx(0.55, abs=0.01)
    marked = result.hops.dropna(subset="origin")
    true = np.repeat(["unexplained", "rebound", "ejected"], [5000, len(bounced), len(ejected)])[marked.track_id]
    assert (marked.origin == true).mean() > 0.9
    parent = np.r_[np.full(5000, -1), bounced, ejected][marked.track_id]
    assert (marked.origin_track_id == parent).mean() > 0.93
    by_speed = result.splash.query("against == 'impact_speed_m_s'").ejecta_per_impact.to_numpy()
    assert by_speed[[0, -1]] == pytest.approx([0, 0.6 * ejecting], abs=0.12)


def test_ends_are_found_on_ripples_and_their_angles_are_from_the_mean_bed():
    columns = np.linspace(0, WIDTH, 121)
    bed = ns.Bed.from_grid([0], columns, [BED - 8 * np.cos(columns * 2 * np.pi / 200)])
    launches = steady(800, 400)
    launches[:, 2], launches[:, 3] = -bed.height(BED, launches[:, 1] / PIXEL - 0.5) * PIXEL, launches[:, 3] / 3
    hops = ns.hops(filmed(launches, 400, bed, noise=0.02), **SAND).dropna(subset="liftoff_time_s")
    _, along, _, u, w = launches[hops.track_id].T
    assert len(hops) > 150
    assert np.quantile(abs(hops.liftoff_position_m - along), 0.9) < 0.3 * PIXEL
    assert np.quantile(abs(hops.liftoff_angle_deg - np.degrees(np.arctan2(w, u))), 0.9) < 0.5


def test_a_grain_thrown_up_a_ripple_hops_and_one_that_rolls_up_it_creeps():
    bed = ns.Bed.from_grid([0], [0, 300, 600], [[BED + 30, BED - 30, BED + 30]])
    t = np.arange(1, 18) / FPS
    thrown = pd.DataFrame({"track_id": 0, "frame": range(17), "y": BED - (0.12 * t - G * t**2 / 2) / PIXEL})
    thrown["x"] = 150 + 0.2 * t / PIXEL
    rolled = pd.DataFrame({"track_id": 1, "frame": range(99), "y": BED - 2.5 - np.arange(99) / 5, "x": range(150, 249)})
    assert bed.height(thrown.y, thrown.x).max() < 4
    hops = ns.hops(pd.concat([thrown, rolled]), **SAND, recording=ns.Recording(bed=bed))
    assert hops.track_id.to_list() == [0]
    recording = ns.Recording(bed=bed, scene={"grain_size": SAND["grain_diameter"] / PIXEL}).calibrated(FPS, PIXEL)
    assert list(classify_motion(pd.concat([thrown, rolled]), recording)) == ["hop"] * 17 + ["creep"] * 99


def level(heights, speed=4.0, frames=100, **columns):
    """Grains that cross the view at a steady height, at so many pixels a frame."""
    track, frame = np.divmod(np.arange(len(heights) * frames), frames)
    x = 20 + np.broadcast_to(speed, len(heights))[track] * frame
    tracks = pd.DataFrame({"track_id": track, "frame": frame, "y": BED - np.asarray(heights)[track], "x": x})
    tracks = tracks.assign(**{name: np.broadcast_to(value, len(heights))[track] for name, value in columns.items()})
    return ns.Recording(shape=(frames, 320, WIDTH), bed=BED).attach(tracks)


def rate_of(grains, speed=4.0):
    return grains * MASS * speed * FPS / WIDTH / 1e-3


def test_creep_has_its_share_of_the_flux_and_rest_has_none():
    result = ns.saltation(level([50, 60, 1, -1, 1], [4, 4, 1, 1, 0]), **SAND)
    found = result.estimates.set_index("quantity").value
    assert found[["transport_rate_kg_m_s", "creep_share"]].to_list() == pytest.approx([rate_of(2.5), 0.2])
    assert result.hops.track_id.to_list() == [0, 1]
    assert result.points.groupby("track_id").motion.first().to_list() == ["hop", "hop", "creep", "creep", "rest"]
    assert result.profiles.points.sum() == 400


def test_a_low_flight_is_a_hop_unless_the_grains_are_known_to_be_large():
    assert [len(ns.hops(level([5, 200]), FPS, PIXEL, grain_diameter=size)) for size in (None, 2e-4, 3e-4)] == [2, 2, 1]


@pytest.mark.parametrize(
    ("order", "bright", "error"), [(2, 200, 0.04), (4, 200, 0.04), (np.inf, 200, 0.04), (2, 35, 0.1), (np.inf, 28, 0.1)]
)
def test_the_flux_is_for_the_sheets_width_at_half_brightness(order, bright, error):
    rng = np.random.default_rng(0)
    depth, height = rng.uniform(0, 3, 6000), rng.uniform(20, 280, 6000)
    contrast = bright * np.exp2(-np.minimum(depth**order, 50)) * rng.lognormal(0, 0.25, 6000) * np.exp(-height / 400)
    seen = contrast > 6
    tracks = level(height[seen], frames=10, contrast=contrast[seen], snr=contrast[seen], length_px=4)
    found, true = rows_of(tracks).loc["transport_rate_kg_m_s"], rate_of((depth < 1).sum())
    assert found.value == pytest.approx(true, rel=error)
    assert found.low < true < found.high


def test_a_sharp_sheet_that_fades_along_the_view_is_not_taken_for_a_soft_one():
    rng = np.random.default_rng(0)
    tracks = level(rng.uniform(20, 280, 200), speed=5.5, contrast=rng.lognormal(5, 0.25, 200), length_px=4)
    tracks["contrast"] = tracks["snr"] = tracks.contrast * np.exp(-(((tracks.x - 300) / 200) ** 2))
    assert ns.profiles(tracks, **SAND).attrs["fit"]["seen_depth_m"] == pytest.approx(1e-3, rel=0.02)


def test_in_a_soft_sheet_the_smeared_grains_count_as_much_as_the_slow_ones_that_have_no_length():
    rng, launches = np.random.default_rng(1), steady(4000, 300)
    slow = rng.random(4000) < 0.5
    launches[slow, 3:] = (0.1, 0.15)
    light = 200 * np.exp2(-(rng.uniform(0, 2.2, 4000) ** 2)) * rng.lognormal(0, 0.2, 4000)
    tracks = filmed(launches, 300)
    length = np.hypot(4, 4 * launches[tracks.track_id, 3])
    tracks["contrast"] = tracks["snr"] = light[tracks.track_id] * (4 / length) ** 1.5
    tracks["length_px"] = np.where(slow[tracks.track_id] & (tracks.track_id % 3 > 0), np.nan, length)
    lifted = (launches[:, :2] > 0).all(axis=1) & (light > 100)
    assert rows_of(tracks).value["liftoff_speed_m_s"] == pytest.approx(
        np.hypot(*launches[lifted, 3:].T).mean(), rel=0.04
    )


@pytest.fixture(scope="module")
def crowd():
    launches = steady(9000, 200)
    launches[:, 3:] *= (0.5, 1.5)
    tracks = filmed(launches, 200)
    return ns.Recording.of(tracks).updated(scene={"grain_size": 4.0}).attach(tracks)


def test_grains_that_the_crowd_hides_are_allowed_for_and_the_summary_says_so(crowd):
    emerges_at = np.random.default_rng(1).exponential(25, 9000) - 15
    seen = crowd[BED - crowd.y > emerges_at[crowd.track_id]]
    whole, found = (ns.saltation(each, **SAND, bin_height=1e-3) for each in (crowd, seen))
    assert found.profiles.points[0] < 0.62 * whole.profiles.points[0]
    assert found.profiles.grains_per_m2[:6].to_numpy() == pytest.approx(whole.profiles.grains_per_m2[:6], rel=0.07)
    assert found.estimates.value[0] == pytest.approx(whole.estimates.value[0], rel=0.02)
    widths = [each.estimates.set_index("quantity").eval("high / low")["hop_length_m"] for each in (whole, found)]
    assert widths[1] > 1.2 * widths[0]
    assert ["Crowding hides" in each.summary() for each in (whole, found)] == [False, True]


def test_tracks_that_break_or_fade_are_not_taken_for_crowding(crowd):
    since = crowd.frame + np.random.default_rng(1).integers(0, 120, 9000)[crowd.track_id]
    broken = crowd.assign(track_id=crowd.track_id * 20 + since // 20)[since % 120 < 80]
    assert ns.profiles(broken, **SAND).hidden_share.max() == 0


@pytest.mark.parametrize("strip", [2, 7])
def test_a_strip_in_which_the_detector_finds_nothing_is_not_counted_as_empty(crowd, strip):
    found = ns.profiles(crowd[crowd.y < BED - strip].assign(ridge_px=4.0), **SAND, bin_height=5e-4)
    above = ns.profiles(crowd, **SAND, bin_height=5e-4)
    assert found.grains_per_m2.dropna().iloc[0] == pytest.approx(above.grains_per_m2[1], rel=0.1)
    flux = above.mass_flux_kg_m2_s
    assert found.attrs["fit"]["transport_rate_kg_m_s"] == pytest.approx(5e-4 * (flux[1] + flux[1:].sum()), rel=0.01)


def test_the_result_does_not_depend_on_the_size_of_a_batch(monkeypatch):
    tracks = filmed(steady(200, 200), 200)
    tracks = tracks[(tracks.frame + tracks.track_id) % 17 > 0]
    whole = ns.saltation(tracks, **SAND).tables()
    monkeypatch.setattr(batches, "BATCH_ROWS", 97)
    for name, table in ns.saltation(tracks, **SAND).tables().items():
        pd.testing.assert_frame_equal(table, whole[name])
    assert ns.saltation(tracks, **SAND, points=False).points.empty


def test_small_grains_are_not_taken_for_a_sheets_dim_edges():
    rng = np.random.default_rng(0)
    size = rng.uniform(0.3, 1.6, 1000)
    contrast = 80 * size**2 * rng.lognormal(0, 0.2, 1000)
    measures = {"contrast": contrast, "snr": contrast, "length_px": 4, "thickness_px": np.hypot(2, 2 * size)}
    found = rows_of(level(rng.uniform(20, 280, 1000), frames=10, **measures))
    assert found.value["transport_rate_kg_m_s"] == pytest.approx(rate_of(1000), rel=0.02)


def test_resolved_grains_are_weighed_one_by_one():
    tracks = level([50, 60], [4, 1], diameter_px=[4, 8])
    own, scaled = (rows_of(tracks, grain_diameter=size).value["transport_rate_kg_m_s"] for size in (None, 2e-4))
    assert own == pytest.approx(rate_of(8) + rate_of(64, 1))
    assert scaled == pytest.approx(own / 36)
    assert ns.hops(tracks, **SAND).diameter_m.to_list() == pytest.approx([4e-4, 8e-4])


def test_frames_and_boxes_that_were_not_searched_do_not_count():
    tracks = level([50]).query("frame >= 20")
    recording = ns.Recording.of(tracks).updated(skipped=((0, 20),), covered=((0, 450, 320, 600),))
    result = ns.saltation(tracks, **SAND, recording=recording, flux_step=0.01)
    assert result.flux.transport_rate_kg_m_s.to_list() == pytest.approx([np.nan] + [rate_of(4 / 3)] * 4, nan_ok=True)
    assert result.estimates.value[0] == pytest.approx(rate_of(4 / 3))


@settings(max_examples=8)
@given(st.integers(0, 9), st.integers(1, 10))
def test_the_estimate_is_the_mean_of_the_flux_in_its_window(first, steps):
    tracks, window = filmed(steady(200, 200), 200), (first / 100, (first + steps) / 100)
    result = ns.saltation(tracks, **SAND, window=window, flux_step=0.01)
    inside = result.flux[result.flux.averaged]
    assert inside.time_s.between(*window).all()
    assert result.estimates.value[0] == pytest.approx(inside.transport_rate_kg_m_s.mean())
    assert result.estimates.value[0] == pytest.approx(result.profiles.attrs["fit"]["transport_rate_kg_m_s"])


def test_a_window_outside_the_recording_is_refused():
    with pytest.raises(ns.InputError, match=r"run from 0 to 0\.05 s"):
        ns.saltation(level([50]), **SAND, window=(20, 80))


def test_a_gust_widens_the_interval():
    calm = steady(3000, 2000)
    gusty = np.r_[calm[calm[:, 0] < 0.5], calm[calm[:, 0] < 0.5] + (1e-3, 0, 0, 0, 0)]
    widths = [rows_of(filmed(each, 2000)).eval("(high - low) / value").iloc[0] for each in (calm, gusty)]
    assert widths[0] < 0.25 < 1 < widths[1]


def test_each_point_has_its_velocity_and_acceleration():
    points = ns.saltation(filmed([(0.001, 0.001, 0, 0.5, 0.4)], 200, noise=0), **SAND).points
    assert points.vertical_m_s.to_numpy() == pytest.approx(0.4 - G * (points.time_s - 0.001), abs=1e-5)
    assert points[["horizontal_m_s", "horizontal_m_s2", "vertical_m_s2"]].sub([0.5, 0, -G]).abs().max(axis=None) < 1e-4


def test_double_frame_pairs_give_profiles_and_no_hops():
    pair, second = np.divmod(np.arange(40), 2)
    tracks = pd.DataFrame({"track_id": pair, "frame": 2 * pair + second, "y": BED - 55, "x": 100.0 + 8 * second})
    recording = ns.Recording(shape=(40, 320, WIDTH), bed=BED)
    timed = recording.with_details(double_frame={"interval_s": 2 / FPS, "interval_frames": None})
    result = ns.saltation(tracks, **SAND | {"fps": 15}, recording=timed)
    assert result.profiles.horizontal_mean_m_s.dropna().to_list() == pytest.approx([4 * PIXEL * FPS])
    assert result.estimates.value[0] == pytest.approx(rate_of(1))
    assert result.hops.empty
    with pytest.raises(ns.InputError, match="pair_interval"):
        ns.profiles(tracks, **SAND, recording=recording.with_details(double_frame={"interval_s": None}))
